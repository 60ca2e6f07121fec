"""Source files, prepared directories and downloads."""

import functools
import hashlib
import random
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from pipeline.common.errors import InputError
from pipeline.envs import download as generic_download
from pipeline.envs.webshop import SETTINGS, download, make
from pipeline.envs.webshop.loader import read_products
from tests.webshop.catalogues import (
    build_raw_product,
    build_sample_products,
    run_expert,
    write_sample_catalogue,
)

PRODUCTS, ATTRIBUTES = "items_shuffle_1000.json", "items_ins_v2_1000.json"


def load_products(directory, limit=None):
    return list(read_products(SETTINGS().locate_files(directory), limit, random.Random(0)))


def test_loader_filters_and_normalizes_products(tmp_path):
    edge_cases = [
        build_raw_product("nan", "No asin"),
        build_raw_product("B0TOOLONG01", "Long asin"),
        build_raw_product("B0RUG", "Seen before"),
        build_raw_product("B0FREE", "No price", "", small_description="One bullet"),
        build_raw_product("B0DEAR", "Three prices", "from $1,005.50 - $1,009.00 ($3)"),
    ]
    rug, unpriced, expensive = load_products(
        write_sample_catalogue(
            tmp_path, [build_sample_products()[0], *edge_cases, build_raw_product("B0CUT", "Cut")]
        ),
        limit=6,
    )
    assert rug.options == {"size": ["5 | 6", "large", "large"], "color": ["café", "red", "no #2", "reviews"]}
    assert (rug.query, rug.price) == ("rugs", random.Random(0).uniform(12, 15.5))
    assert (unpriced.price, unpriced.bullets) == (100, ["One bullet"])
    assert expensive.price_tag == "$1005.5 to $1009.0"


def test_loader_accepts_bom_and_crlf(tmp_path):
    windows_directory = write_sample_catalogue(tmp_path / "my données", encoding="utf-8-sig", newline="\r\n")
    assert load_products(windows_directory) == load_products(write_sample_catalogue(tmp_path))


@pytest.mark.parametrize(
    ("name", "corrupt", "message"),
    [
        (PRODUCTS, lambda data: data[:-50], "after entry 12: not JSON"),
        (PRODUCTS, lambda data: data.decode().encode("cp1252"), "not JSON in UTF-8"),
        (PRODUCTS, lambda data: b"{}", "expected a JSON list of products"),
        (PRODUCTS, lambda data: data.replace(b'"name"', b'"title"'), "product 1: .* field `name`"),
        (PRODUCTS, lambda data: data.replace(b"$5.50", b"$ask"), r"product 2: pricing '\$ask'"),
        (PRODUCTS, lambda data: data.replace(b"$5.50", b"5.50"), r"product 2: pricing '5.50'"),
        (ATTRIBUTES, lambda data: data.replace(b"B0MAT", b"B0HAT"), f"does not match .*{PRODUCTS}"),
        (ATTRIBUTES, lambda data: data.replace(b'"instruction"', b'"x"'), "no instruction refers to"),
    ],
)
def test_invalid_source_error_names_file_and_cause(tmp_path, name, corrupt, message):
    path = write_sample_catalogue(tmp_path) / name
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        SETTINGS(tagger="words").prepare(tmp_path, tmp_path / "prepared")


def test_missing_source_error_names_file(isolated_cache, tmp_path):
    with pytest.raises(InputError, match=f"{PRODUCTS}: no such file"):
        make(tmp_path)


@pytest.mark.parametrize(
    "file_name", ["catalogue/products.msgpack", "index/asin_ranks.npy", "goals/goals.npy"]
)
def test_open_rejects_mismatched_settings_and_files(tmp_path, file_name):
    settings, other_settings = (SETTINGS(catalogue="generated", products=30, seed=seed) for seed in (0, 1))
    settings.prepare(None, tmp_path / "ours")
    other_settings.prepare(None, tmp_path / "other")
    with pytest.raises(InputError, match="prepared with seed: 1, but opened with seed: 0"):
        settings.open(tmp_path / "other")
    shutil.copy(tmp_path / "other" / file_name, tmp_path / "ours" / file_name)
    with pytest.raises(InputError, match=f"{file_name}: missing, or does not match"):
        settings.open(tmp_path / "ours")


@pytest.fixture
def server_url(tmp_path, monkeypatch):
    """Serve the sample catalogue on loopback, as the only source of the small catalogue."""
    served_directory = write_sample_catalogue(tmp_path / "served")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=served_directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{http.server_port}"
        checksums = {
            path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in served_directory.iterdir()
        }
        monkeypatch.setattr(download, "CHECKSUMS", checksums)
        monkeypatch.setattr(download, "list_urls", lambda name: [f"{url}/missing/{name}", f"{url}/{name}"])
        monkeypatch.delenv(download.MIRROR_VARIABLE, raising=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        yield url
        http.shutdown()


def test_download_falls_back_to_next_url(server_url, isolated_cache):
    assert make(tagger="words").get_labels()["products"] == 13
    assert Path("data/webshop", PRODUCTS).read_bytes() == Path("served", PRODUCTS).read_bytes()


def test_checksum_mismatch_leaves_no_file(server_url):
    Path("served", PRODUCTS).write_text("[]")
    with pytest.raises(InputError, match=r"(?s)could not be downloaded.*404.*SHA-256 is"):
        SETTINGS.download(Path("data", PRODUCTS))
    assert list(Path("data").iterdir()) == []


def test_mirror_variable_replaces_urls(server_url, monkeypatch):
    shutil.move(Path("served", PRODUCTS), write_sample_catalogue(Path("served/mirror")) / PRODUCTS)
    monkeypatch.setenv(download.MIRROR_VARIABLE, f"{server_url}/mirror/")
    SETTINGS.download(Path("data", PRODUCTS))
    assert Path("data", PRODUCTS).exists()


def test_every_published_source_has_checksum():
    entries = [{"split": "agentgym"}, {"catalogue": "full"}]
    assert {path.name for entry in entries for path in SETTINGS(**entry).list_source_files(None)} == set(
        download.CHECKSUMS
    )


def test_download_checksum_is_the_hash_of_the_downloaded_file(server_url):
    SETTINGS.download(path := Path("data", PRODUCTS))
    assert SETTINGS.get_download_checksum(path) == hashlib.sha256(path.read_bytes()).hexdigest()
    assert SETTINGS.get_download_checksum(Path("data/ids.json")) is None


@pytest.mark.parametrize("is_served", [True, False])
def test_download_keeps_existing_file(server_url, is_served):
    if not is_served:
        Path("served", PRODUCTS).unlink()
    (path := Path(PRODUCTS)).write_text("user data")
    SETTINGS.download(path)
    assert path.read_text() == "user data"


def test_download_keeps_dangling_symlink(server_url):
    (path := Path(PRODUCTS)).symlink_to("unmounted/products.json")
    SETTINGS.download(path)
    assert path.readlink() == Path("unmounted/products.json")


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_download_keeps_file_created_during_transfer(server_url, monkeypatch, has_hard_links):
    fetch_url = generic_download._fetch_url

    def fetch_while_user_writes(*arguments):
        fetch_url(*arguments)
        Path("data", PRODUCTS).write_text("user data")

    def reject_hard_link(*_):
        raise PermissionError

    monkeypatch.setattr(generic_download, "_fetch_url", fetch_while_user_writes)
    if not has_hard_links:
        monkeypatch.setattr(Path, "hardlink_to", reject_hard_link)
    SETTINGS.download(Path("data", PRODUCTS))
    SETTINGS.download(Path("data", ATTRIBUTES))
    contents = {path.name: path.read_bytes() for path in Path("data").iterdir()}
    assert contents == {PRODUCTS: b"user data", ATTRIBUTES: Path("served", ATTRIBUTES).read_bytes()}


@pytest.mark.parametrize("catalogue", ["small", "generated"])
def test_source_files_include_id_files(catalogue):
    id_files = {split: Path(f"{split}.json") for split in ("test", "validation", "train")}
    settings = SETTINGS(catalogue=catalogue, goals="agentgym", split=id_files)
    catalogue_files = [Path("shop", PRODUCTS), Path("shop", ATTRIBUTES)] if catalogue == "small" else []
    assert settings.list_source_files(Path("shop")) == [*catalogue_files, *id_files.values()]


def snapshot_files(directory):
    return {
        path: (path.stat().st_mtime_ns, path.read_bytes() if path.is_file() else b"")
        for path in directory.rglob("*")
    }


@pytest.mark.parametrize("catalogue", ["small", "generated"])
def test_prepared_data_is_relocatable_and_never_written(tmp_path, catalogue):
    source_directory = write_sample_catalogue(tmp_path / "source")
    (id_file := source_directory / "ids.json").write_text("[3, 1]")
    settings = SETTINGS(
        catalogue=catalogue, products=60, tagger="words", goals="agentgym", split={"test": id_file}
    )
    settings.prepare(source_directory, tmp_path / "original")
    expected_steps = run_expert(settings.open(tmp_path / "original"), "webshop_3")

    shutil.copytree(tmp_path / "original", tmp_path / "copy")
    shutil.rmtree(tmp_path / "original")
    shutil.rmtree(source_directory)
    snapshot = snapshot_files(tmp_path)
    assert not [path for path, (_, content) in snapshot.items() if bytes(tmp_path) in content]
    env = settings.open(tmp_path / "copy")
    env.reset(seed=0)
    assert run_expert(env, "webshop_3") == expected_steps
    assert snapshot_files(tmp_path) == snapshot
