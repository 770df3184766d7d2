from pathlib import Path

import pytest

from tallyveil.errors import ConfigError
from tallyveil.spec.config import config_from, read_toml


def config_with(encoding):
    files = {"persons": "p.csv", "units": "u.csv", "encoding": encoding}
    return config_from({"dataset": "d", "preset": "us-2020-redistricting", "input": files}, Path())


@pytest.mark.parametrize("name", ["gbk", "Windows-1250", "latin-1", "Shift_JIS", "big5", "utf-8", "utf-16"])
def test_known_encodings(name):
    assert config_with(name).inputs.encoding == name


@pytest.mark.parametrize("name", ["", "klingon", "base64", "cp037", "iso2022_jp", "utf-7", "unicode_escape", "a\0"])
def test_encodings_that_cannot_be_read(name):
    with pytest.raises(ConfigError, match=r"input\.encoding"):
        config_with(name)


@pytest.mark.parametrize("saved", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", ["plain", "Pää", "§§ ±±± ¤¤", "广州"])
def test_toml_in_unicode(tmp_path, saved, text):
    (tmp_path / "a.toml").write_bytes(f'a = "{text}"\r\n'.encode(saved))
    assert read_toml(tmp_path / "a.toml") == {"a": text}


def test_toml_in_a_code_page_is_refused(tmp_path):
    (tmp_path / "a.toml").write_bytes('a = "Plzeň"'.encode("cp1250"))
    with pytest.raises(ConfigError, match="UTF-8"):
        read_toml(tmp_path / "a.toml")
