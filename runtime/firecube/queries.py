"""What may be shown of a URL's query, and what of it says which file is meant.

No list of the names of signatures is complete, so neither answer rests on one. A parameter is shown only if it is known
to be harmless, and counts towards the file's identity unless it is known to be a signature. A signature that passes
for something else then costs a second reading, but never leaks, and two files are not taken for one.
"""

import hashlib
import re
from typing import Any
from urllib.parse import unquote

# Most runs never see a query, so the patterns are left for `re` to compile on first use.
_SECRET = (
    r"x-(amz|goog)-.*|.*(signature|token|password|secret)_*|(.*[-_])?sig|api[-_]?key|subscription-key|auth|jwt|hmac"
)
_EXPIRY = r"(.*[-_])?expir(es?|y|ation)([-_]?(at|time))?|valid[-_]?(until|to)|deadline"
_SHORT_EXPIRY = ("exp", "e")
"""Without a Unix time, they may as well be an experiment and an eastern edge."""
_BESIDE_A_SECRET = r"policy|key-pair-id|keyname|awsaccesskeyid|googleaccessid|response-.*"
_BESIDE_SIG = r"s[teprvis]|spr|sip|srt|sdd|ses|sk[tesv]|sk[ot]id|s[au]oid|scid|rsc[cdelt]"
"""Of Azure's shared access signatures. Elsewhere `st` may be a station."""
_UNIX_TIME = r"\d{10}(\d{3})?"
_HASH = r"[\w+/-]{20,}=*"
_FILE_NAME = r"(?i).*\.(?!(php|cgi|pl|py|as[ph]x?|jsp|do|action)$)[a-z][a-z0-9]{1,6}"
_HARMLESS = r"(?i)(file|filename|date|time|year|month|day|hour|var|variable|format)=[\w.:+-]*"
_DATE = r"\w{1,16}=(\{time:[^{}]*\}|(19|20)\d\d-?[01]\d-?[0-3]\d(T[\d:]{2,8}Z?)?)"
_DIGEST = r"hidden=[a-p]{20}"
_AS_LETTERS = str.maketrans("0123456789", "ghijklmnop")
"""A pattern for the date in a name must find no digits in a digest."""
_WORD = r"[^\s\"<>`]+"
_MEMBER = rf"([^?]*\?(?:[^/]*&)?{_DIGEST})/[^?&=;]*"
"""In a message, the path of an archive's member may follow a digest. After any other value it may be a secret."""
_CLOSING = ".,:;)]}'"
_WEB = r"(?i)https?://"
_LOGIN = r"""(?<=://)(?:[^\s/@:"']|'\b)*:(?!\d+',')[^\s/"]+@"""
"""A port at the end of a quoted URL is no password, though an e-mail address may be next in the list."""


def without_signature(url: str) -> str:
    """The same for every signing of one file. It may still hold a secret, so it is only for comparing."""
    base, _, query = url.partition("?")
    names = {pair: unquote(pair.partition("=")[0]).lower() for pair in query.split("&")}
    if any(re.fullmatch(_SECRET, name) for name in names.values()):
        patterns = [_SECRET, _EXPIRY, _BESIDE_A_SECRET] + [_BESIDE_SIG] * ("sig" in names.values())
        signature = [pair for pair, name in names.items() if any(re.fullmatch(each, name) for each in patterns)]
        signature += _expiries(names)
    else:
        signature = _unnamed_signature(base, names)
    if not signature:
        return url
    kept = [pair for pair in names if pair not in signature]
    return f"{base}?{'&'.join(kept)}" if kept else base


def may_hold_secret(text: str) -> bool:
    """Whether a query anywhere in the text shows a sign of one."""
    names = {pair: unquote(pair.partition("=")[0]).lower() for pair in re.findall(r"[?&]([^?&=\s]+=[^&\s\"']*)", text)}
    return any(re.fullmatch(_SECRET, name) or name == "expires" for name in names.values()) or bool(_expiries(names))


def _expiries(names: dict[str, str]) -> list[str]:
    named = (pair for pair, name in names.items() if name in _SHORT_EXPIRY or re.fullmatch(_EXPIRY, name))
    return [pair for pair in named if re.fullmatch(_UNIX_TIME, unquote(pair.partition("=")[2]))]


def _unnamed_signature(base: str, names: dict[str, str]) -> list[str]:
    """An expiry is no use unless it is signed. If something else names the file, the only hash is that signature."""
    values = {pair: unquote(pair.partition("=")[2]) for pair in names}
    expiries = _expiries(names)
    hashes = [pair for pair, value in values.items() if re.fullmatch(_HASH, value)]
    path = base.partition("://")[2].partition("/")[2]
    names_file = any(re.fullmatch(_FILE_NAME, each) for each in (path, *values.values()))
    return [*expiries, *hashes] if expiries and len(hashes) == 1 and names_file else []


def shown(url: str) -> str:
    """Without its signature, and with one digest in place of all that is not known to be harmless."""
    base, _, query = without_signature(url).partition("?")
    pairs = list(filter(None, query.split("&")))
    kept = [pair for pair in pairs if any(re.fullmatch(each, unquote(pair)) for each in (_HARMLESS, _DATE, _DIGEST))]
    if len(kept) < len(pairs):
        digest = hashlib.sha256(f"{base}?{query}".encode(errors="surrogatepass")).hexdigest()
        kept.append(f"hidden={digest[:20].translate(_AS_LETTERS)}")
    return f"{base}?{'&'.join(kept)}" if kept else base


def redacted(text: str) -> str:
    """For a message or a log line. Plugins and libraries quote what they were asked to fetch."""
    text = re.sub(_LOGIN, "", text) if "@" in text else text
    return re.sub(_WORD, lambda word: _redacted_word(word[0]), text) if "?" in text else text


def redacted_data(value: Any) -> Any:
    """For JSON data that a plugin reports, keys included."""
    if isinstance(value, dict):
        return {redacted_data(key): redacted_data(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(redacted_data, value))
    return redacted(value) if isinstance(value, str) else value


def _redacted_word(word: str) -> str:
    """HTTP libraries also quote a URL without its host, which only a sign of a secret tells from a glob."""
    bare = word.rstrip(_CLOSING)
    if word.startswith("}", len(bare)) and bare.rfind("{time:") > bare.rfind("}"):  # the end of a dated name
        bare += "}"
    if url := re.search(_WEB, bare[:-1].rpartition("?")[0]):
        start = url.start()
    elif "?" in bare and may_hold_secret(bare):
        start = 0
    else:
        return word
    of_archive = re.fullmatch(_MEMBER, bare)
    bare = of_archive[1] if of_archive and shown(of_archive[1][start:]) == of_archive[1][start:] else bare
    return bare[:start] + shown(bare[start:]) + word[len(bare) :]
