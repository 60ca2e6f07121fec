"""The checksums and URLs of WebShop's files, at pinned revisions."""

from pathlib import Path

lazy from huggingface_hub import hf_hub_url

from pipeline.envs.download import DownloadSource, download_file

MIRROR_VARIABLE = "WEBSHOP_MIRROR"
HUB_REVISIONS = {
    "YWZBrandon/webshop-data": "ce990fff5aee388db2706f07820c578ab68e0453",
    "HongbangYuan/webshop": "0129d4a81dbdb827e76afd20a1e2c38b61098613",
}
GITHUB_URL = "https://raw.githubusercontent.com/WooooDyy"
AGENTGYM_URL = f"{GITHUB_URL}/AgentGym/3ef9235d23e68e7c2920c5422ad957dc8ced5c6c/agentenv-webshop/webshop/data"
ID_FILES_URL = f"{GITHUB_URL}/AgentGym-RL/e182a6b131081028db8b48c80adf724da75856e9/AgentGym-RL/AgentItemId"

CHECKSUMS = {
    "items_shuffle_1000.json": "30a4765c3a327af72d9a9a95a6b2486d516f0fa1d3ecd83681901ce82a21b269",
    "items_ins_v2_1000.json": "f88a36314a397b53b3d9c3fa5878e5f7b26d35019a51ec83fbedeca61a948f6f",
    "items_human_ins.json": "cf78667548a71786e1d9049c24b802e48e1084ad4bb021cae56ce1f6d96954a3",
    "items_shuffle.json": "2ef591d65df3af89e972ab72468eb82cbf124d876552d9f3678667edd620a6c8",
    "items_ins_v2.json": "1d36af476bdb8f82a5da62bd8acdabe54cd8de2fa84010d37da5c4890feb447e",
    "agentgym_webshop_train.json": "163793f9d0bc5d27ae135e20d4e81c1c1aa42df672d69c0fe8339c453ea45f87",
    "agentgym_webshop_test.json": "baf26d8a4f0bfb82b135c55c61bbc0afe182aa06ee7f46501379f68edf9a8449",
}
HUB_ONLY_FILES = {"items_shuffle.json", "items_ins_v2.json"}
ID_FILE_URLS = {
    "agentgym_webshop_train.json": f"{ID_FILES_URL}/train/webshop_train.json",
    "agentgym_webshop_test.json": f"{ID_FILES_URL}/eval/webshop_test.json",
}


def get_checksum(file_name: str) -> str | None:
    return CHECKSUMS.get(file_name)


def list_urls(file_name: str) -> list[str]:
    if file_name in ID_FILE_URLS:
        return [ID_FILE_URLS[file_name]]
    hub_urls = [
        hf_hub_url(repository, file_name, repo_type="dataset", revision=revision)
        for repository, revision in HUB_REVISIONS.items()
    ]
    return hub_urls if file_name in HUB_ONLY_FILES else [f"{AGENTGYM_URL}/{file_name}", *hub_urls]


def download_source_file(path: Path) -> None:
    sources = {name: DownloadSource(checksum, list_urls(name)) for name, checksum in CHECKSUMS.items()}
    download_file(path, sources, MIRROR_VARIABLE)
