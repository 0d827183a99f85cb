"""Key-value stores behave as TensorStore's do."""

import pytest
import tensorlith as tl
import tensorstore as ts


def story(library, url):
    store = library.KvStore.open(url).result()
    span = library.KvStore.KeyRange

    def attempt(future):
        try:
            found = future.result()
        except ValueError as error:
            return str(error).partition(":")[0] if "OUT_OF_RANGE" in str(error) else "refused"
        return found.state, found.value

    missing = store.read("a").result().stamp.generation
    first = store.write("a", b"0123456789", if_equal=missing).result().generation
    yield missing, store.write("a", b"no", if_equal=missing).result().generation
    yield (
        attempt(store.read("a", if_not_equal=first)),
        attempt(store.read("b", if_not_equal=missing)),
    )
    for part in (
        slice(2, 5),
        slice(7, None),
        slice(-3, None),
        slice(10, 10),
        slice(5, 11),
        slice(11, None),
    ):
        yield attempt(store.read("a", byte_range=part))
    for key in "b/c/d", "b/e", "b0", "é", "empty":
        store[key] = b"" if key == "empty" else key
    yield store["empty"], "empty" in store, "b" in store, store["é"]
    yield sorted(store.list().result()), sorted(store.list(span("b/", "b0"), 2).result())
    store["a"] = b"newer"
    yield store.write("a", None, if_equal=first).result().generation, store["a"]
    yield (
        store.write("a", None, if_equal=store.read("a").result().stamp.generation)
        .result()
        .generation
    )
    store.delete_range(span("b", "b0")).result()
    del store["nothing"]
    yield sorted(store.list().result())
    with pytest.raises(KeyError):
        store["a"]


@pytest.mark.parametrize("scheme", ["file", "memory"])
def test_the_same_story_has_the_same_results(tmp_path, scheme):
    assert list(story(tl, f"{scheme}://{tmp_path}/ours/")) == list(
        story(ts, f"{scheme}://{tmp_path}/theirs/")
    )


def test_generations_of_files_are_those_of_tensorstore(tmp_path):
    ours, theirs = (library.KvStore.open(f"file://{tmp_path}/").result() for library in (tl, ts))
    assert ours.write("k", b"1").result().generation == theirs.read("k").result().stamp.generation


@pytest.mark.parametrize("key", ["../x", "a/../../x", "a//b", "a/", "", "x.__lock", "a\0b"])
def test_a_key_cannot_leave_its_folder(tmp_path, key):
    store = tl.KvStore.open(f"{tmp_path}/inside/").result()
    with pytest.raises(ValueError, match=r"Invalid key|null byte"):
        store[key] = b"1"
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("kind", [tl.KvStore, tl.Group])
def test_handles_come_from_opening(kind):
    with pytest.raises(TypeError, match="open"):
        kind("memory://")
