"""One place has one canonical form, on Windows too."""

import os
from pathlib import PurePosixPath, PureWindowsPath
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from subfit_io.errors import DataError
from subfit_io.storage.location import is_url, lineage, resolve
from subfit_io.storage.overlap import is_among, is_one_of

NAMES = st.lists(
    st.text("aZé0 .%#=&+'[]$", min_size=1).filter(lambda name: name.strip(".")), min_size=1, max_size=4
)
WINDOWS, POSIX = PureWindowsPath("D:\\jobs"), PurePosixPath("/jobs")
repeatable = settings(derandomize=True, database=None, deadline=None)


def assert_all_become(canonical, spellings, base):
    assert {spelling: resolve(spelling, base) for spelling in [canonical, *spellings]} == dict.fromkeys(
        [canonical, *spellings], canonical
    )


@repeatable
@given(NAMES, st.sampled_from("cDz"))
def test_windows_drives(names, drive):
    forward, back = "/".join(names), "\\".join(names)
    spellings = [
        *(f"{drive}:{rest}" for rest in (f"\\{back}", f"/{forward}", f"//{forward}", f"\\.\\{back}\\")),
        f"\\\\?\\{drive}:\\{back}",
        *(
            f"{start}{drive}:/{quote(forward)}"
            for start in ("file:///", "file://", "file:/", "FILE://localhost/")
        ),
        f"file:///{drive}|/{quote(forward)}",
        f"file:///{drive}%3A/{quote(forward)}",
        PureWindowsPath(f"{drive}:\\{back}").as_uri(),
    ]
    canonical = f"{drive.upper()}:/{forward}"
    assert_all_become(canonical, spellings, WINDOWS)
    assert not is_url(canonical)
    assert lineage(canonical)[-1] == (f"{drive.upper()}:/", names)
    assert_all_become(f"D:/jobs/{forward}", [back, f".\\{back}", f"\\jobs\\{back}"], WINDOWS)


@repeatable
@given(NAMES)
def test_windows_shares(names):
    forward, back = "/".join(["host", "share", *names]), "\\".join(["host", "share", *names])
    spellings = [
        f"\\\\{back}",
        f"\\\\?\\UNC\\{back}",
        f"file://{quote(forward)}",
        f"file:////{quote(forward)}",
    ]
    assert_all_become(f"//{forward}", spellings, WINDOWS)
    assert lineage(f"//{forward}")[-1] == ("//host/share/", names)


@repeatable
@given(NAMES)
def test_posix_paths_and_urls(names):
    path = "/".join(names)
    urls = (f"{start}/jobs/{quote(path)}" for start in ("file://", "file:", "File://localhost", "local://"))
    assert_all_become(f"/jobs/{path}", [path, f"./{path}/", f"/jobs//{path}", *urls], POSIX)
    for base in (POSIX, WINDOWS):
        assert_all_become(f"s3://b/{path}", [f"{scheme}://b/{path}" for scheme in ("s3a", "s3n", "S3")], base)
    assert is_one_of(f"s3://b//{path}/", [f"s3://b/{path}"])
    assert is_among(f"s3://b/{path}/part", ["s3://b"])
    assert not is_among(f"s3://b/{path}x", [f"s3://b/{path}", f"s3://c/{path}x", f"gs://b/{path}x"])


def test_a_file_url_keeps_its_wildcards_and_its_host():
    assert resolve("file:///a/?/k=1/#.parquet", POSIX) == "/a/?/k=1/#.parquet"
    with pytest.raises(DataError, match="three slashes"):
        resolve("file://data/a.parquet", POSIX)


def test_links_are_seen_through(tmp_path):
    (tmp_path / "d[1]").mkdir()
    (tmp_path / "d[1]/a").touch()
    (tmp_path / "soft").symlink_to("d[1]")
    (tmp_path / "new").symlink_to("d[1]/b")
    os.link(tmp_path / "d[1]/a", tmp_path / "hard")
    for name in ("soft/a", "hard", "soft/../d[1]/a"):
        assert is_one_of(f"{tmp_path}/{name}", [f"{tmp_path}/d[1]/a"])
    for source in ("d[1]", "soft/*", "d*/**"):
        assert is_among(f"{tmp_path}/new", [f"{tmp_path}/{source}"])
        assert not is_among(f"{tmp_path}/other", [f"{tmp_path}/{source}"])


def test_a_chained_url_is_not_taken_for_a_local_path(tmp_path):
    with pytest.raises(DataError, match="chained"):
        resolve("simplecache::s3://bucket/p.parquet", tmp_path)
