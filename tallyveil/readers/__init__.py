"""The one place that reads users' tabular files. Every format comes out as batches of text."""

from tallyveil.readers.batch import Batch
from tallyveil.readers.column import Column
from tallyveil.readers.fixed import Layout
from tallyveil.readers.header import Alias, fold
from tallyveil.readers.read import read_batches, read_header
from tallyveil.readers.sources import Source, exists, paths_of

__all__ = ["Alias", "Batch", "Column", "Layout", "Source", "exists", "fold", "paths_of", "read_batches", "read_header"]
