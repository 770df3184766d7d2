"""The one place that reads users' tabular files. Every format comes out as batches of text."""

from tallyveil.inputs.files.batch import Batch
from tallyveil.inputs.files.header import fold
from tallyveil.inputs.files.read import read_batches, read_header
from tallyveil.inputs.files.sources import Source, exists, paths_of

__all__ = ["Batch", "Source", "exists", "fold", "paths_of", "read_batches", "read_header"]
