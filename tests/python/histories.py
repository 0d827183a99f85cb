"""Stores with versions, as we address them and as their own libraries read them."""

import repositories
import tensorlith as tl
import tensorstore as ts
import zarr
from databases import SMALL, content

UNSYNCED = tl.Context({"file_io_sync": False})


class Database:
    driver = "ocdbt"

    def __init__(self, folder):
        self.folder = folder

    def url(self, path=""):
        return f"{self.folder}|{self.driver}:{path}"

    def store(self):
        spec = {"driver": "ocdbt", "base": f"file://{self.folder}/", "config": SMALL}
        return tl.KvStore.open(spec, context=UNSYNCED).result()

    def versions(self):
        """The oldest first."""
        return [entry["version"] for entry in tl.history.log(self.folder)["versions"]][::-1]

    def theirs(self, version=None):
        """All keys with their values."""
        spec = {"driver": "ocdbt", "base": f"file://{self.folder}/"}
        spec |= {"version": version} if version else {}
        return {k.decode(): v for k, v in content(ts.KvStore.open(spec).result()).items()}

    def their_array(self, path):
        return ts.open(f"file://{self.url(path)}").result().read().result()

    def data_files(self):
        return set(self.folder.glob("d/*"))


class Repository(Database):
    driver = "icechunk"

    def __init__(self, folder):
        super().__init__(folder)
        self.peer = repositories.in_folder(folder).repository

    def session(self, version=None):
        chosen = {"snapshot_id": version} if version else {"branch": "main"}
        return self.peer().readonly_session(**chosen)

    def theirs(self, version=None):
        return repositories.their_keys(self.session(version))

    def their_array(self, path):
        return zarr.open_array(self.session().store, path=path, mode="r")[...]

    def data_files(self):
        return set(self.folder.glob("chunks/*"))


KINDS = [Database, Repository]
