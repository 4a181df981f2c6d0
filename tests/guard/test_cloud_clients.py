"""The heavier storage clients. Each test runs where its client is installed."""

import importlib.util

import pytest

from loopback_servers import REAL, object_store, run_guarded

CLIENTS = {
    "s3fs": """
    import fsspec
    fs = fsspec.filesystem("s3", endpoint_url=URL)
    for size in (10, 12 << 20):
        with fs.open("bucket/draft.pt", "wb", block_size=5 << 20) as file:
            file.write(bytes(size))
    fs.mv("bucket/draft.pt", "bucket/last.pt")
    with fs.transaction, fs.open("bucket/last.pt", "wb") as file:
        file.write(b"trial")
    fs.put("script.py", "bucket/last.pt")
    fs.makedirs("bucket/run", exist_ok=True)
    fs.copy("bucket/last.pt", "bucket/best.pt")
    fs.rm("bucket/last.pt")
    assert fs.cat("bucket/last.pt") == REAL
    """,
    "gcsfs": """
    import fsspec
    fs = fsspec.filesystem("gs", endpoint_url=URL, token="anon", project="test")
    for size in (10, 12 << 20):
        with fs.open("bucket/draft.pt", "wb", block_size=5 << 20) as file:
            for _ in range(3):
                file.write(bytes(size))
    fs.mv("bucket/draft.pt", "bucket/last.pt")
    fs.pipe("bucket/last.pt", b"trial")
    fs.put_file("script.py", "bucket/last.pt")
    fs.cp_file("bucket/last.pt", "bucket/best.pt")
    fs.rm_file("bucket/last.pt")
    fs.rm(["bucket/last.pt", "bucket/best.pt"])
    assert fs.cat_file("bucket/last.pt") == REAL
    """,
    "google.cloud.storage": """
    from google.auth.credentials import AnonymousCredentials
    from google.cloud import storage
    client = storage.Client("test", AnonymousCredentials(), client_options={"api_endpoint": URL})
    blob = client.bucket("bucket").blob("last.pt")
    blob.upload_from_string(b"trial")
    blob.upload_from_string(bytes(9 << 20))
    with blob.open("wb", chunk_size=1 << 20) as file:
        file.write(bytes(3 << 20))
    blob.bucket.copy_blob(blob, blob.bucket, "best.pt")
    blob.delete()
    with client.batch():
        blob.delete()
    assert client.bucket("bucket").blob("last.pt").download_as_bytes() == REAL
    """,
    "azure.storage.blob": """
    from azure.storage.blob import ContainerClient
    container = ContainerClient(URL, "bucket", max_single_put_size=1 << 20)
    container.upload_blob("last.pt", b"trial", overwrite=True)
    container.upload_blob("last.pt", bytes(9 << 20), overwrite=True)
    container.get_blob_client("best.pt").start_copy_from_url(f"{URL}/bucket/last.pt")
    container.delete_blob("last.pt")
    container.delete_blobs("last.pt", "best.pt")
    assert container.download_blob("last.pt").readall() == REAL
    """,
    "pyarrow": """
    import pyarrow, pyarrow.dataset, pyarrow.fs, pyarrow.parquet
    settings = f"?scheme=http&region=us-east-1&endpoint_override={URL.removeprefix('http://')}"
    fs, path = pyarrow.fs.FileSystem.from_uri(f"s3://bucket/last.pt{settings}")
    table = pyarrow.table({"loss": [1.0]})
    with fs.open_output_stream(path) as file:
        file.write(b"trial")
    pyarrow.parquet.write_table(table, f"s3://bucket/last.pt{settings}")
    pyarrow.dataset.write_dataset(table, "bucket/run", filesystem=fs, format="parquet")
    pyarrow.fs.copy_files(str(Path.cwd() / "script.py"), path, destination_filesystem=fs)
    pyarrow.fs.SubTreeFileSystem("bucket", fs).delete_file("last.pt")
    fs.move(path, "bucket/old.pt")
    assert fs.open_input_file(path).read() == REAL
    pyarrow.parquet.write_table(table, "local.parquet")
    assert pyarrow.parquet.read_table("local.parquet") == table
    """,
    "httpx": """
    import httpx
    httpx.put(f"{URL}/bucket/last.pt?X-Amz-Signature=SECRET", content=b"trial").raise_for_status()
    assert httpx.get(f"{URL}/bucket/last.pt").content == REAL
    """,
}


def is_installed(name):
    try:
        return importlib.util.find_spec(name) is not None
    except ModuleNotFoundError:
        return False


@pytest.mark.parametrize("client", CLIENTS)
def test_it_saves_moves_and_deletes_without_changing_the_store(tmp_path, client):
    if not is_installed(client):
        pytest.skip(f"{client} is not installed")
    with object_store() as store:
        about = b'{"name": "last.pt", "bucket": "bucket", "size": "%d"}' % len(REAL)
        store.objects["/storage/v1/b/bucket/o/last.pt"] = about
        store.objects["/storage/v1/b/bucket/o"] = b"{}"
        store.objects["/download/storage/v1/b/bucket/o/last.pt"] = REAL
        before = dict(store.objects)
        journal = run_guarded(tmp_path, CLIENTS[client], URL=store.url)
    assert (store.received, store.objects) == ([], before)
    assert any(text.endswith(f" {store.address}/bucket/last.pt") for text in journal.read("upload"))
    assert set(journal.read("host")) <= {store.address}
