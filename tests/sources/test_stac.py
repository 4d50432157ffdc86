"""Reading the assets of a STAC API."""

from urllib.parse import parse_qs, urlsplit

import pytest

from firecube.core.api import DiscoveryRequest, SourceItem, discover
from firecube.ingestor.api import FirecubeError, IngestContext
from support import snapshot
from support.reading import Describing, contents, run, write


def item(day, href=None, **properties):
    assets = {
        "sst": {"href": href or f"../data/{day}.tif", "type": "image/tiff", "roles": ["data"]},
        "preview": {"href": f"../data/{day}.png", "roles": ["thumbnail"]},
    }
    properties = {"datetime": f"2024-01-0{day}T00:00:00Z"} | properties
    return {"id": f"day/{day}", "collection": "sea", "bbox": [0, 1, 2, 3], "properties": properties, "assets": assets}


@pytest.fixture
def api(site):
    """Serves `api.items` two a page, in the way of paging that `api.style` names."""
    site.items, site.style = [item(day) for day in range(1, 6)], "post"
    site.uri = f"stac+{site.url}/api/collections/sea"
    write(site.folder / "data", *(f"{day}.{suffix}" for day in range(1, 7) for suffix in ("tif", "png")))

    def answer(request):
        url = urlsplit(request.path)
        if not url.path.startswith("/api"):
            return None
        path = "/api/collections/sea/items" if site.style == "items" else "/api/search"
        if url.path != path or (request.command == "POST") != (site.style == "post"):
            return 405 if url.path == path else 404, {}, b""
        asked = request.json or {key: values[0] for key, values in parse_qs(url.query).items()}
        assert site.style == "items" or "sea" in asked["collections"]
        start = int(asked.get("token", 0))
        link = {"href": f"{path}?collections=sea&token={start + 2}"}
        if site.style == "post":
            link = {"href": path, "method": "POST", "body": {"token": start + 2}, "merge": True}
        links = [link | {"rel": "next"}] if start + 2 < len(site.items) else []
        return 200, {}, {"type": "FeatureCollection", "features": site.items[start : start + 2], "links": links}

    site.meddle = answer
    return site


@pytest.mark.parametrize("style", ["post", "get", "items"])
def test_every_page_is_followed_and_a_rerun_reads_nothing(api, out, style):
    api.style, api.items = style, [item(day, f"/data/{day}.tif") for day in range(1, 6)]
    assert contents(run(api.uri, out)) == [f"{day}.tif" for day in range(1, 6)]
    api.items.append(item(6, "/data/6.tif"))
    assert contents(run(api.uri, out)) == ["6.tif"]


def test_the_items_own_version_saves_asking_for_the_file(api, out):
    api.items = [item(1, updated="2024-02-01T00:00:00Z")]
    run(api.uri, out)
    api.requests.clear()
    api.items = [item(1, "/moved/1.tif", updated="2024-02-01T00:00:00Z")]
    assert (run(api.uri, out)["files"], len(api.requests)) == (0, 1)
    api.items = [item(1, updated="2024-02-02T00:00:00Z")]
    assert contents(run(api.uri, out)) == ["1.tif"]


def test_an_item_without_a_version_is_known_by_its_file_and_its_time(api, out):
    api.items = [item(1)]
    assert [run(api.uri, out)["files"] for _ in range(2)] == [1, 0]
    api.items = [item(1, datetime="2024-01-01T12:00:00Z")]
    assert run(api.uri, out)["files"] == 1
    (api.folder / "data/1.tif").write_text("corrected")
    assert contents(run(api.uri, out)) == ["corrected"]


def test_a_worker_gets_the_items_description_without_searching_again(api, out):
    api.items = api.items[:2]
    expected = [
        SourceItem(
            *(f"{api.url}/data/{day}.tif", "stac", "sea", f"day/{day}", "sst", f"2024-01-0{day}T00:00:00Z"),
            *((0.0, 1.0, 2.0, 3.0), "image/tiff", ("data",)),
        )
        for day in (1, 2)
    ]
    context = IngestContext(source=api.uri, target=str(out), options={"pipeline_workers": 2})
    assert Describing().run(context).metrics["items"] == [repr(vars(each)) for each in expected]
    assert sum(request.command == "POST" for request in api.requests) == 1
    assert discover(DiscoveryRequest([api.uri])) == expected


@pytest.mark.parametrize(
    ("own", "href", "expected"),
    [
        ("s3://open/sea/1/item.json", "./1.tif", "s3://open/sea/1/1.tif"),
        ("s3://open/sea/1/item.json", "../a b#1.tif", "s3://open/sea/a b#1.tif"),
        ("gs://open/sea/item.json", "/1.tif", "gs://open/1.tif"),
        ("az://open/item.json", "../../1.tif", "az://open/1.tif"),
        ("s3://open/item.json", "http://127.0.0.1/1.tif", "http://127.0.0.1/1.tif"),
    ],
)
def test_a_relative_asset_lies_beside_its_item_in_a_bucket(api, own, href, expected):
    api.items = [item(1, href) | {"links": [{"rel": "self", "href": own}]}]
    assert [each.href for each in discover(DiscoveryRequest([api.uri]))] == [expected]


def test_a_worker_gets_a_fresh_signature(api, out):
    answer, stored = api.meddle, []
    searches = 0

    def signing(request):
        nonlocal searches
        if request.command == "POST":
            searches += 1
            api.items = [item(1, f"/data/1.tif?sig=hush{searches}", updated="2024-02-01T00:00:00Z")]
        stored.append(snapshot(out, records=True))
        expired = request.command == "GET" and (searches == 1 or not request.path.endswith(f"hush{searches}"))
        return (403, {}, b"") if expired else answer(request)

    api.meddle = signing
    assert contents(run(api.uri, out, pipeline_workers=2)) == ["1.tif"]
    assert "hush" not in repr(stored)
    assert run(api.uri, out)["files"] == 0
    assert contents(run(api.uri, out, force_reingest=True)) == ["1.tif"]


def test_the_search_reaches_the_server_in_its_own_terms(api, out):
    search = {"datetime": "2024-01/2024-02", "bbox": [0, 1, 2, 3], "ids": ["day/2"]}
    assert contents(run({"uri": api.uri, "stacSearch": search}, out)) == ["2.tif"]
    period = "2024-01-01T00:00:00Z/2024-02-29T23:59:59.999999Z"
    assert api.requests[0].json == search | {"collections": ["sea"], "limit": 100, "datetime": period}
    api.requests.clear()
    run({"uri": api.uri, "from": "2024-01-03"}, out)
    assert api.requests[0].json["datetime"] == "2024-01-03T00:00:00Z/.."


def test_filters_narrow_the_assets_and_choose_one_without_a_role(api, tmp_path):
    assert contents(run(api.uri, tmp_path / "a", input_filters=["[12].*", "!2*"])) == ["1.tif"]
    api.items = api.items[:1]
    del api.items[0]["assets"]["sst"]["roles"]
    assert (
        """assets sst, preview; choose one with --input-filters '["sst"]'"""
        in run(api.uri, tmp_path / "b")["warnings"][0]
    )
    assert contents(run(api.uri, tmp_path / "b", input_filters=["sst"])) == ["1.tif"]


@pytest.mark.parametrize(
    ("following", "message"),
    [
        (lambda count: "/api/search?page=2", "go round in a loop"),
        (lambda count: f"/api/search?page={count}", "go round in a loop"),
        (lambda count: "file:///etc/hostname", "no web page"),
        (lambda count: "/gone", "does not exist"),
    ],
)
def test_broken_paging_is_refused(api, out, following, message):
    def answer(request):
        page = {"features": [item(1)], "links": [{"rel": "next", "href": following(len(api.requests))}]}
        return (200, {}, page) if request.path.startswith("/api") else None

    api.meddle = answer
    with pytest.raises(FirecubeError, match=f"{message}, so the results may be incomplete"):
        run(api.uri, out)


@pytest.mark.parametrize("start", ["file://", "FILE://", "file:", "pvc://data"])
def test_a_catalogue_cannot_name_a_local_file(api, tmp_path, out, start):
    api.items = [item(1, f"{start}{write(tmp_path, 'own.nc')}/own.nc")]
    with pytest.raises(FirecubeError, match=r"asset sst of day/1 .* names a local file"):
        run(api.uri, out)


def test_the_catalogues_token_does_not_go_to_an_assets_host(api, other_site, out, monkeypatch):
    monkeypatch.setenv("FIRECUBE_SOURCE_TOKEN", "hush")
    api.items = [item(1, f"{other_site.url}/1.tif")]
    write(other_site.folder, "1.tif")
    other_site.meddle = lambda request: None if request.headers["Authorization"] else (401, {}, b"")
    with pytest.raises(FirecubeError, match=f"add {other_site.url} to FIRECUBE_SOURCE_HOSTS"):
        run(api.uri, out)
    assert api.requests[0].headers["Authorization"] == "Bearer hush"
    monkeypatch.setenv("FIRECUBE_SOURCE_HOSTS", f"{api.url}, {other_site.url}")
    assert contents(run(api.uri, out)) == ["1.tif"]


@pytest.mark.parametrize(("reply", "message"), [((404, {}, b""), "no collection"), ((200, {}, b"<html>"), "not JSON")])
def test_what_is_no_stac_api_is_refused(api, out, reply, message):
    api.meddle = lambda request: reply
    with pytest.raises(FirecubeError, match=message):
        run(api.uri, out)


def test_a_misspelt_collection_is_told_from_an_empty_search(api, out):
    known = ("/api/search", "/api/collections", "/api/collections/sea")
    api.meddle = lambda request: (200, {}, {"features": []}) if request.path in known else None
    assert "Found no input" in run(api.uri, out)["warnings"][0]
    with pytest.raises(FirecubeError, match="has no collection seas"):
        run(f"{api.uri}s", out)


def test_a_filter_that_chooses_no_asset_is_reported_with_the_keys_that_the_plugin_reads(api, tmp_path):
    class Tiffs(Describing):
        source_suffixes = (".tif",)

    api.items = [item(1)]
    api.items[0]["assets"] = dict(reversed(api.items[0]["assets"].items()))
    (warning,) = run(api.uri, tmp_path / "some", Tiffs, input_filters=["sst", "sts"])["warnings"]
    assert "The filter sts chooses no asset" in warning
    (warning,) = run(api.uri, tmp_path / "none", Tiffs, input_filters=["sts"])["warnings"]
    assert warning.endswith("""--input-filters '["sst"]'.""")


def test_an_asset_that_lacks_its_role_in_some_items_is_not_left_out_silently(api, out):
    del api.items[1]["assets"]["sst"]["roles"]
    (warning,) = run(api.uri, out)["warnings"]
    assert "sst is left out" in warning
    assert "day/2" in warning
    manifest = run(api.uri, out, input_filters=["sst"])
    assert (contents(manifest), manifest["warnings"]) == (["2.tif"], [])


@pytest.mark.parametrize("count", [{"numberMatched": 9}, {"context": {"matched": 9}}, {"numberMatched": 5}])
def test_pages_that_end_before_the_count_of_matches_are_warned_of(api, out, count):
    answer = api.meddle
    api.meddle = lambda request: (reply := answer(request)) and (*reply[:2], reply[2] | count)
    warnings = run(api.uri, out)["warnings"]
    assert ["9 matching items, but its pages gave only 5" in each for each in warnings] == [True] * ("9" in str(count))
