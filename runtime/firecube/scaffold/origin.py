"""Where a created project gets Firecube from: this very implementation, never the one on PyPI."""

import base64
import csv
import hashlib
import io
import json
import zipfile
from importlib.metadata import Distribution
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

_INSTALLERS_OWN = ("RECORD", "INSTALLER", "REQUESTED", "direct_url.json", "uv_cache.json", "uv_build.json")


def uv_source(installed: Distribution, project: Path) -> dict[str, Any]:
    """The entry for `[tool.uv.sources]`.

    A checkout or a git commit is named. Anything else may be gone or changed by now, such as a downloaded
    wheel, so the installed files are packed into the project.
    """
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    if origin.get("dir_info", {}).get("editable"):
        return {"path": unquote(urlsplit(origin["url"]).path), "editable": True}
    if origin.get("vcs_info", {}).get("vcs") == "git":
        inside = {"subdirectory": origin["subdirectory"]} if origin.get("subdirectory") else {}
        return {"git": origin["url"], "rev": origin["vcs_info"]["commit_id"], **inside}
    wheel = f"vendor/firecube-{installed.version}-py3-none-any.whl"
    (project / wheel).parent.mkdir()
    _pack(installed, project / wheel)
    return {"path": wheel}


def _pack(installed: Distribution, path: Path) -> None:
    record, metadata = io.StringIO(), f"firecube-{installed.version}.dist-info"
    rows = csv.writer(record, lineterminator="\n")
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for file in installed.files or ():
            added = file.suffix == ".pyc" or (file.parts[0] == metadata and file.name in _INSTALLERS_OWN)
            if file.parts[0].startswith("firecube") and not added:  # The installer makes the scripts again.
                wheel.writestr(str(file), content := file.read_binary())
                digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
                rows.writerow([file, f"sha256={digest}", len(content)])
        rows.writerow([f"{metadata}/RECORD", "", ""])
        wheel.writestr(f"{metadata}/RECORD", record.getvalue())
