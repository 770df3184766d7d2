from pathlib import Path

import pyarrow as pa
import pytest
from readers.naming import names

from tallyveil.errors import UnreadableFile
from tallyveil.readers import read_batches


@pytest.fixture
def scratch(tmp_path):
    folder = tmp_path / "scratch"
    folder.mkdir()
    yield folder
    assert not list(folder.iterdir()), "an unpacked copy was left behind"


@pytest.fixture
def read(tmp_path, scratch):
    """Rows as (line, value, ...), from a source or from a file's content. A blank is ""."""

    def rows(source, required=("id", "name"), optional=(), **options):
        if not isinstance(source, Path | pa.Table):
            content, source = source, tmp_path / "people.csv"
            source.write_bytes(content.encode() if isinstance(content, str) else content)
        found = []
        for batch in read_batches(source, required, optional, scratch=scratch, **options):
            assert 0 < len(batch.lines) <= options.get("batch_rows", 2_000_000)
            assert set(batch.table.schema.types) <= {pa.string(), pa.dictionary(pa.int32(), pa.string())}
            columns = [[value or "" for value in column.to_pylist()] for column in batch.table.columns]
            found += zip(batch.lines.tolist(), *columns, strict=True)
        return found

    return rows


@pytest.fixture
def refusal(read):
    """Expect a refusal that is `naming` some values. It must not hold SECRET, or lead to an error that might."""

    def refused(*arguments, naming, **options):
        with pytest.raises(UnreadableFile) as caught:
            read(*arguments, **options)
        assert caught.value.__context__ is None and caught.value.__cause__ is None
        assert "SECRET" not in repr(caught.value)
        assert names(caught.value, *naming), caught.value

    return refused
