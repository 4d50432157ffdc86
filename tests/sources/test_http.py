"""Reading from a web server."""

import base64
import gzip
import json
import logging
import os
import threading
import time
from types import SimpleNamespace

import pytest

from firecube import logs
from firecube.ingestor.api import FirecubeError, IngestorError, PipelineResult, StorageError
from firecube.queries import redacted
from firecube.sources.urls import unsigned
from support import assert_cube_equals, firecube, granule, invoke, snapshot, write_days
from support.reading import Reading, contents, run, write
from support.servers import private_certificate, website

LOGIN_PAGE = (200, {"Content-Type": "text/html"}, b'\n<!DOCTYPE html><form><input type="password"></form>')


def basic(text):
    return f"Basic {base64.b64encode(text.encode()).decode()}"


def logins(site):
    return {request.headers["Authorization"] for request in site.requests}


def test_a_rerun_reads_nothing_until_time_or_size_change(site, out):
    url = f"{site.url}/a%20b.nc"
    write(site.folder, "a b.nc")
    assert run(url, out)["read"] == ["a b.nc=a b.nc"]
    assert (run(url, out)["files"], len(site.downloads())) == (0, 1)
    os.utime(site.folder / "a b.nc", (0, 0))
    assert run(url, out)["files"] == 1


def test_the_etag_is_the_version_even_where_head_is_refused(site, out):
    tag = "one"
    site.meddle = lambda request: (405, {}, b"") if request.command == "HEAD" else (200, {"ETag": f'W/"{tag}"'}, b"x")
    assert [run(f"{site.url}/a.nc", out)["files"] for _ in range(2)] == [1, 0]
    tag = "two"
    assert run(f"{site.url}/a.nc", out)["files"] == 1


def test_a_server_that_answers_head_with_404_has_no_gaps(site, out):
    write(site.folder, "01.nc", "02.nc")
    site.meddle = lambda request: (404, {}, b"") if request.command == "HEAD" else None
    source = {"uri": site.url + "/{time:%d}.nc", "from": "2024-01-01", "to": "2024-01-03"}
    assert contents(first := run(source, out)) == ["01.nc", "02.nc"]
    assert "1 of 3" in first["warnings"][0]
    assert run(source, out)["files"] == 0


@pytest.mark.parametrize("redirects", [True, False])
def test_links_to_folders_need_no_slash(site, tmp_path, redirects):
    names = ["2024/v1.0/b.nc", "a.nc", "x.SAFE/c.nc"]
    write(site.folder, *names, "README", "closed")

    def page(request):
        path = site.folder / request.path.strip("/")
        if not path.is_dir() or (redirects and not request.path.endswith("/")):
            return (403, {}, b"") if path.name == "closed" else None
        links = "".join(f'<a href="{each.name}">' for each in path.iterdir())
        return 200, {"Content-Type": "text/html"}, f"<html>{links}".encode()

    site.meddle = page
    assert sorted(contents(run(f"{site.url}/", tmp_path / "all"))) == names
    assert contents(run(f"{site.url}/2*", tmp_path / "some")) == names[:1]


def test_a_link_is_followed_however_the_page_spells_it(site, out):
    names = ["~a b/1.nc", "~a b/2.nc", "~a b/3[0].nc", "~a b/4.nc"]
    write(site.folder, *names, "~a b2/5.nc")
    links = ["/~a b/1.nc", "/%7Ea%20b/2.nc", "3[0].nc", " 4.nc ", "/~a%20b2/5.nc", "http://[x/", "mailto:a@b.org"]
    page = 200, {"Content-Type": "text/html"}, "".join(f'<a href="{link}">' for link in links).encode()
    site.meddle = lambda request: page if request.path.endswith("/") else None
    assert contents(run(f"{site.url}/~a b/", out)) == names


def test_a_url_is_one_file_however_it_is_escaped(site, tmp_path, out):
    write(site.folder, "é 00:00+1.nc")
    urls = [f"{site.url}/{name}" for name in ("é 00:00+1.nc", "%c3%a9%2000%3A00%2B1.nc", "")]
    assert [run(url, out)["files"] for url in urls] == [1, 0, 0]
    assert run(urls, tmp_path / "together", pipeline_workers=2)["files"] == 1


def test_a_file_without_a_version_is_read_every_time(site, out):
    site.meddle = lambda request: (200, {}, b"x")
    assert [run(f"{site.url}/get?file=a.nc", out)["files"] for _ in range(2)] == [1, 1]


def test_a_file_that_changes_after_the_plan_is_refused(site, out):
    site.meddle = lambda request: (200, {"ETag": request.command}, b"x")
    with pytest.raises(FirecubeError, match=r"a\.nc: it changed or vanished"):
        run(f"{site.url}/a.nc", out)


def test_a_plugin_may_find_urls_itself(site, out):
    class Own(Reading):
        def discover_source_files(self, ctx):
            return [f"{site.url}/a.nc?token={time.monotonic()}"]

    write(site.folder, "a.nc")
    assert [contents(run([], out, Own)) for _ in range(2)] == [["a.nc"], []]


@pytest.mark.parametrize(
    ("query", "kept"),
    [
        ("X-Amz-Algorithm=A&X-Amz-Credential=k&X-Amz-Date=1&X-Amz-Signature=s&var=t", "?var=t"),
        ("st=1&se=2&sp=rl&sv=3&sr=c&skoid=4&sktid=5&skt=6&ske=7&sks=b&skv=8&sig=s", ""),
        ("Expires=1&Signature=s&Key-Pair-Id=k&Policy=p", ""),
        ("exp=2147483647&hmac=s", ""),
        ("file=a.nc&access_token=t", "?file=a.nc"),
        ("md5=_e4Nc3iduzkWRm01TBBNYw&expires=2147483647", ""),
        ("day=1&st=_e4Nc3iduzkWRm01TBBNYw%3D%3D&e=2147483647", "?day=1"),
        ("from=2024-01-01T06%3A00Z&to=20240102", "?from=2024-01-01T06%3A00Z&to=20240102"),
    ],
)
def test_only_the_signature_is_dropped_from_an_address(query, kept):
    assert unsigned(f"https://host/a.nc?{query}") == f"https://host/a.nc{kept}"


@pytest.mark.parametrize(
    "ending",
    [
        "a.nc?{}",
        "a.nc?{}=",
        "a.nc?k={}",
        "a.nc?file=a.nc;k={}",
        "a.nc?versionId={}&sig=s",
        "get?exp={}&signature=s",
        "get?e={}&sig=s",
        "get?st={}&token=t",
        "a.nc?id={}&md5=_e4Nc3iduzkWRm01TBBNYw&expires=2147483647",
        "get.php?id={}&expires=2147483647",
        "?id={}&expires=2147483647",
    ],
)
def test_any_other_parameter_is_hidden_and_still_tells_files_apart(ending):
    first, second = (unsigned(f"https://host.org/{ending.format('hush' * 5 + end)}") for end in "12")
    assert "hush" not in first
    assert unsigned(first) == first != second


def test_files_behind_unknown_parameters_are_read_once_and_leak_nothing(site, tmp_path, out, caplog):
    caplog.set_level(logging.DEBUG)
    stored = []

    def listed(hush):
        endings = ["get?k=hush-a", "get?k=hush-b", f"c.nc?md5={hush * 5}&expires=214748364{len(hush)}"]
        (tmp_path / "list.txt").write_text("\n".join(f"{site.url}/{each}" for each in endings))
        return f"@{tmp_path}/list.txt"

    def answer(request):
        stored.append(snapshot(out, records=True))
        return 200, {"ETag": "same"}, request.path[-1].encode()

    site.meddle = answer
    assert sorted(contents(first := run(listed("hush"), out, pipeline_workers=2))) == ["4", "a", "b"]
    assert run(listed("hush2"), out)["files"] == 0
    assert "plan.json" in repr(stored)
    assert "hush" not in repr([first, stored, snapshot(out, records=True), caplog.text])


def test_a_plugin_may_fetch_its_source_by_the_address_that_it_is_shown(site, out):
    class Own(Reading):
        def discover_source_files(self, ctx):
            return ctx.sources

    site.meddle = lambda request: (200, {}, request.path.encode())
    assert contents(run(f"{site.url}/get?id=5", out, Own)) == ["/get?id=5"]


def test_no_error_quotes_a_query(site, out, caplog):
    caplog.set_level(logging.DEBUG)
    url = f"{site.url}/a.nc?k=hush"

    class Quoting(Reading):
        def _process_batch(self, batch, ctx):
            raise OSError(f"cannot parse '{url}'")

    write(site.folder, "a.nc")
    with pytest.raises(FirecubeError, match="cannot parse") as quoted:
        run(url, out, Quoting)
    with pytest.raises(FirecubeError, match="takes no signature") as misplaced:
        run("az://box/a.nc?sv=1&sig=hush", out)
    site.meddle = lambda request: (403, {}, b"")
    with pytest.raises(FirecubeError, match="signature may have expired") as refused:
        run(url, out)
    assert "hush" not in f"{quoted.value} {misplaced.value} {refused.value} {caplog.text}"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("got 'https://h/a.nc?sv=1&sig=hush'.", "got 'https://h/a.nc'."),
        ("/vsicurl/https://h/a.tif?X-Amz-Signature=hush: 403", "/vsicurl/https://h/a.tif: 403"),
        ("exceeded with url: /a.nc?token=hush (Caused by", "exceeded with url: /a.nc (Caused by"),
        ("<Response(https://h/a.nc?sig=hush) [200]>", "<Response(https://h/a.nc) [200]>"),
        ("at postgres://me:hush@h/db", "at postgres://h/db"),
        ("at postgres://me:12@hush@h/db", "at postgres://h/db"),
        ("""{"url":"http://h:9000","by":"a@b.org"} ('http://h:80','a@b.org')""", None),
        ("None of https://h/get?date={time:%Y%m%d}: and", None),
        ("Did you mean https://h/a.nc?", None),
        ("https://h/get?file=a.zip/hush", unsigned("https://h/get?file=a.zip/hush")),
        ("https://h/get?file=hush/a.nc", unsigned("https://h/get?file=hush/a.nc")),
        ("https://h/a.nc?sig=hush/hush", "https://h/a.nc"),
        ("is /raw/202?/year=2024 or /raw/get?id=5 meant? (?P<x>.)", None),
        (unsigned("https://h/get?file=a.nc&k=1") + ": it is empty", None),
        (unsigned("https://h/get?k=1") + "/member.nc", None),
    ],
)
def test_urls_within_text(text, shown):
    assert redacted(text) == (shown or text)


@pytest.mark.parametrize("style", ["json", "plain"])
@pytest.mark.parametrize("how", ["raises", "returns"])
def test_what_a_plugin_says_of_a_signed_url_is_shown_and_kept_without_the_secret(
    site, out, capsys, monkeypatch, style, how
):
    class Talking(Reading):
        def discover_source_files(self, ctx):
            return [f"{site.url}/{name}?sig=hush" for name in ("a.nc", "b.nc")]

        def _process_batch(self, batch, ctx):
            logging.getLogger("library").warning("GET %s", batch.items, exc_info=OSError(batch.items[0]))
            if "a.nc" not in batch.items[0]:
                return super()._process_batch(batch, ctx)
            if how == "raises":
                raise IngestorError(f"no good: {batch.items[0]}")
            return PipelineResult(batch=batch, success=False, error=f"no good: {batch.items[0]}")

    write(site.folder, "a.nc", "b.nc")
    monkeypatch.setattr(logging.getLogger(), "handlers", [logs._Handler(style)])
    manifest = run(site.url, out, Talking, on_error="skip", pipeline_batch_size=1)
    assert manifest["skipped"][0]["cause"] == f"no good: {site.url}/a.nc"
    assert f"OSError: {site.url}/b.nc" in (logged := capsys.readouterr().err)
    assert "hush" not in f"{logged} {manifest} {snapshot(out)}"


@pytest.mark.slow
@pytest.mark.parametrize("form", ["list", "dated", "single"])
def test_a_signed_url_is_known_without_its_signature_which_is_kept_nowhere(site, tmp_path, form):
    (write_days(site.folder, [0]) / "day00.nc").rename(site.folder / "01.nc")

    def flags(signature):
        url = f"{site.url}/01.nc?se=1&sig={signature}"
        site.meddle = lambda request: None if request.path.endswith(signature) else (403, {}, b"")
        (tmp_path / "list.txt").write_text(url)
        dated = [url.replace("01.nc", "{time:%d}.nc"), "--from=2024-01-01", "--to=2024-01-02"]
        return {"list": [f"@{tmp_path}/list.txt"], "dated": dated, "single": [url]}[form]

    stored = []

    cube, debug = tmp_path / "cube", os.environ | {"FIRECUBE_LOG_LEVEL": "debug"}
    arguments = flags("hush%2Fone")
    check = site.meddle
    site.meddle = lambda request: stored.append(snapshot(cube, records=True)) or check(request)
    done = firecube("ingest", "netcdf", "-i", *arguments, "-t", cube, env=debug)
    assert_cube_equals(cube, granule(0))
    assert "plan.json" in repr(stored)
    assert "hush" not in done.stdout + done.stderr + repr([*stored, snapshot(cube, records=True)])
    rerun = invoke("ingest", "netcdf", "-i", *flags("hush-two"), "-t", cube, "--dry-run")
    assert json.loads(rerun.stdout)["unchanged"] == [f"{site.url}/01.nc"]
    site.meddle = lambda request: (403, {}, b"")
    refused = invoke("ingest", "netcdf", "-i", *arguments, "-t", cube, "--dry-run").stderr
    assert ("signature may have expired" in refused, "hush" in refused) == (True, False)


@pytest.mark.parametrize("start", ["get?", "get?var=sigma0&"])
def test_files_that_only_a_token_tells_apart_are_not_taken_for_one(site, tmp_path, out, start):
    (tmp_path / "list.txt").write_text(f"{site.url}/{start}token=a\n{site.url}/{start}token=b")
    site.meddle = lambda request: (200, {}, b"x")
    with pytest.raises(FirecubeError, match="differ only in a token"):
        run(f"@{tmp_path}/list.txt", out)
    with pytest.raises(FirecubeError, match="differ only in a token"):
        run((tmp_path / "list.txt").read_text().split(), out)


@pytest.mark.parametrize(
    ("variables", "header"),
    [({"TOKEN": "hush"}, "Bearer hush"), ({"USERNAME": "me", "PASSWORD": "hüsh"}, basic("me:hüsh"))],
)
def test_a_login_goes_to_its_own_host_and_follows_no_redirect(site, other_site, out, monkeypatch, variables, header):
    write(other_site.folder, "a.nc")
    moved = (302, {"Location": f"{other_site.url}/a.nc"}, b"")
    site.meddle = lambda request: moved if request.headers["Authorization"] == header else (401, {}, b"")
    with pytest.raises(StorageError, match=r"answered 401\. Give a netrc, FIRECUBE_SOURCE_TOKEN"):
        run(f"{site.url}/a.nc", out)
    for name, value in variables.items():
        monkeypatch.setenv(f"FIRECUBE_SOURCE_{name}", value)
    assert contents(run(f"{site.url}/a.nc", out)) == ["a.nc"]
    assert logins(other_site) == {None}


def test_a_login_is_not_shared_between_hosts_unless_they_are_named(site, other_site, tmp_path, out, monkeypatch):
    urls = [f"{site.url}/a.nc", f"{other_site.url}/b.nc"]
    write(site.folder, "a.nc")
    write(other_site.folder, "b.nc")
    for folder in (tmp_path, site.folder):
        (folder / "list.txt").write_text("\n".join(urls))
    monkeypatch.setenv("FIRECUBE_SOURCE_TOKEN", "hush")
    for sources in (urls, f"@{tmp_path}/list.txt"):
        with pytest.raises(FirecubeError, match="FIRECUBE_SOURCE_HOSTS"):
            run(sources, out)
    assert run(f"@{site.url}/list.txt", tmp_path / "remote")["files"] == 2
    monkeypatch.setenv("FIRECUBE_SOURCE_HOSTS", site.url)
    assert run(urls, out)["files"] == 2
    assert (logins(site), logins(other_site)) == ({"Bearer hush"}, {None})


def test_a_netrc_logs_in_at_another_host_which_leaves_a_cookie(site, other_site, tmp_path, out, monkeypatch):
    """As NASA's Earthdata does it."""
    write(site.folder, "a.nc")
    (tmp_path / "netrc").write_text("machine localhost login me password hush\ndefault login any password leak\n")
    monkeypatch.setenv("FIRECUBE_SOURCE_NETRC", str(tmp_path / "netrc"))

    def data_host(request):
        if request.path == "/welcome":
            return 302, {"Set-Cookie": "session=1", "Location": "/a.nc"}, b""
        login = f"http://localhost:{other_site.server_port}/login"
        return None if request.headers["Cookie"] else (302, {"Location": login}, b"")

    site.meddle = data_host
    other_site.meddle = lambda request: (302, {"Location": f"{site.url}/welcome"}, b"")
    assert contents(run(f"{site.url}/a.nc", out)) == ["a.nc"]
    assert (logins(site), logins(other_site)) == ({None}, {basic("me:hush")})


@pytest.mark.parametrize("path", ["a.nc", "folder/", "{time:%d}.nc"])
def test_a_login_page_is_not_taken_for_data(site, out, path):
    site.meddle = lambda request: LOGIN_PAGE if request.path == "/login" else (302, {"Location": "/login"}, b"")
    period = {"from": "2024-01-01", "to": "2024-01-02"} if "{" in path else {}
    with pytest.raises(StorageError, match="sent a web page instead"):
        run({"uri": f"{site.url}/{path}"} | period, out, on_error="skip")


def test_a_login_that_lapses_after_the_plan_is_noticed(site, out):
    write(site.folder, "a.nc")
    site.meddle = lambda request: LOGIN_PAGE if request.command == "GET" else None
    with pytest.raises(StorageError, match="sent a web page instead"):
        run(f"{site.url}/a.nc", out, on_error="skip")


@pytest.mark.parametrize("location", ["file:///etc/hostname", "/a.nc"])
def test_a_redirect_to_a_local_file_or_in_a_circle_is_refused(site, out, location):
    site.meddle = lambda request: (302, {"Location": location}, b"")
    with pytest.raises(StorageError, match="redirects"):
        run(f"{site.url}/a.nc", out)


@pytest.mark.parametrize("length", [2000, None])
@pytest.mark.parametrize("kept", [0, 1000])
def test_a_cut_body_is_fetched_again_and_never_used(site, out, length, kept):
    (site.folder / "a.nc").write_text("x" * 2000)
    cut = (200, {"Content-Length": length}, b"x" * kept)
    site.meddle = lambda request: cut if request.command == "GET" else None
    with pytest.raises(FirecubeError, match=r"a\.nc: the server cut it short"):
        run(f"{site.url}/a.nc", out)
    cuts = iter([cut])
    site.meddle = lambda request: next(cuts, None) if request.command == "GET" else None
    assert contents(run(f"{site.url}/a.nc", out)) == ["x" * 2000]


def test_compression_in_transit_is_undone(site, out):
    site.meddle = lambda request: (200, {"Content-Encoding": "gzip"}, gzip.compress(b"plain"))
    assert contents(run(f"{site.url}/a.nc", out)) == ["plain"]


def test_retry_after_is_respected(site, out, caplog):
    write(site.folder, "a.nc")
    times = []

    def meddle(request):
        times.append(time.monotonic())
        return (429, {"Retry-After": "1"}, b"") if len(times) == 1 else None

    site.meddle = meddle
    with caplog.at_level(logging.WARNING):
        assert contents(run(f"{site.url}/a.nc", out)) == ["a.nc"]
    assert times[1] - times[0] >= 1
    assert "answered 429" in caplog.text
    site.meddle = lambda request: (503, {"Retry-After": "Fri, 31 Dec 2100 00:00:00 GMT"}, b"")
    with pytest.raises(StorageError, match="asks for a pause"):
        run(f"{site.url}/a.nc", out)


def test_a_failing_server_is_no_gap(site, out):
    write(site.folder, "01.nc", "02.nc")
    site.meddle = lambda request: (500, {}, b"") if "02" in request.path else None
    with pytest.raises(StorageError, match=r"02\.nc: .* answered 500"):
        run({"uri": site.url + "/{time:%d}.nc", "from": "2024-01-01", "to": "2024-01-02"}, out, on_error="skip")


def test_dated_names_are_checked_eight_at_a_time(site, out):
    write(site.folder, "01.nc")
    running, counts, full = set(), [], threading.Event()

    def meddle(request):
        running.add(request)
        counts.append(len(running))
        if len(running) == 8:
            time.sleep(0.05)
            full.set()
        full.wait(5)
        running.remove(request)

    site.meddle = meddle
    run({"uri": site.url + "/{time:%d}.nc", "from": "2024-01", "to": "2024-01"}, out)
    assert max(counts) == 8
    assert [request.command for request in site.requests].count("HEAD") == 31
    assert len(site.downloads()) < 20  # Once HEAD has found a file, its 404 is believed.


def test_the_next_files_are_fetched_while_the_plugin_works(site, out):
    write(site.folder, *(f"{number}.nc" for number in range(6)))

    class Slow(Reading):
        def _process_batch(self, batch, ctx):
            ctx.materialize(batch.items[0])
            deadline = time.monotonic() + 5
            while len(fetched := [path for path in site.downloads() if ".nc" in path]) < 4:
                assert time.monotonic() < deadline
            assert sorted(fetched) == ["/0.nc", "/1.nc", "/2.nc", "/3.nc"]
            return super()._process_batch(batch, ctx)

    assert run(site.url + "/", out, Slow, pipeline_batch_size=6)["files"] == 6
    assert len(site.downloads()) == 1 + 6


def test_a_private_authority(tmp_path, out, monkeypatch):
    certificate = private_certificate(tmp_path / "ca")
    with website(write(tmp_path / "site", "a.nc"), certificate) as site:
        with pytest.raises(StorageError, match="not trusted"):
            run(f"{site.url}/a.nc", out)
        monkeypatch.setenv("FIRECUBE_SOURCE_CA_BUNDLE", str(certificate))
        assert contents(run(f"{site.url}/a.nc", out)) == ["a.nc"]


def test_a_signed_url_is_requested_as_it_is_spelt(site, out):
    write(site.folder, "00:00+1~.nc")
    signed = "/00%3a00%2B1%7E.nc?X-Amz-Signature=a%2Fb"
    assert run(site.url + signed, out, pipeline_workers=2)["files"] == 1
    assert {request.path for request in site.requests} == {signed}


@pytest.mark.parametrize("form", [lambda url: (url, 1), lambda url: SimpleNamespace(uri=url, band=1)])
def test_an_item_whose_text_quotes_a_signed_url_is_known_without_the_signature(tmp_path, out, form):
    class Quoting(Reading):
        def discover_source_files(self, ctx):
            return [form(f"http://127.0.0.1:9/{name}.nc?sig=hush") for name in "ab"]

        def _process_batch(self, batch, ctx):
            ctx.storage.output.write_bytes("product", b"")
            return PipelineResult(batch=batch)

    assert run(str(tmp_path), out, Quoting)["files"] == 2
    assert "hush" not in repr(snapshot(out, records=True))


def test_what_a_plugin_reports_of_a_signed_url_is_kept_without_the_secret(tmp_path, out):
    url, records = "http://h/a.nc?sig=hush", []

    class Reporting(Reading):
        def _process_batch(self, batch, ctx):
            ctx.storage.output.write_bytes("product", b"")
            batch.metadata["from"] = url
            ctx.telemetry.emit(url, 1)
            return PipelineResult(batch=batch, metrics={"read": [url]})

        def _aggregate_metrics(self, ctx, state):
            records.append(snapshot(out, records=True))
            return {url: 1, "first": [{"url": url}]}

    manifest = run(str(write(tmp_path / "raw", "a.nc")), out, Reporting)
    assert manifest["metrics"]["first"] == [{"url": "http://h/a.nc"}]
    assert "receipts" in repr(records)
    assert "hush" not in repr([manifest, records, snapshot(out, records=True)])
