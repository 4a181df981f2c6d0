"""Whether a value is a secret, judged by the flag or key that it is given to.

Masking too much also does harm: two jobs that differ only in a masked value count as the same.
"""

from __future__ import annotations

import re


def _ending(words: str, after: str = "") -> re.Pattern[str]:
    """Matches a name that ends in one of `words`; with `after`, only behind one of those."""
    qualifier = f"(?:{'|'.join(after.split())})_?" if after else ""
    return re.compile(f"(?:^|_){qualifier}(?:{'|'.join(words.split())})$")


_ISSUERS = (
    "api access auth secret private client app account service hf hub huggingface wandb comet "
    "neptune mlflow clearml openai anthropic aws azure gcp github gh gitlab slack kaggle roboflow"
)
_PASSWORD = re.compile(r"(?:passwords?|passwd|passphrase|passcode)$")
_CREDENTIAL = (
    re.compile(r"(?:secrets?|apikeys?)$"),
    _ending("auth authorization bearer cookies? credentials? creds access_key_id"),
    _ending("keys?", f"{_ISSUERS} license encryption signing master subscription"),
    _ending("token", f"{_ISSUERS} bearer refresh session security sas oauth jwt bot"),
    _ending("pass pw", "db user admin auth sql mysql pg redis mongo smtp mail ftp ssh http proxy"),
)
# These also name counts and weights, as in `--pass 2`.
_AMBIGUOUS = re.compile(r"^(?:token|pass|pw)$|(?:^|_)pwd$")
_VOCABULARY = _ending(
    "token",
    "pad padding eos bos eot unk unknown sep cls mask start end stop special blank image video "
    "audio placeholder initializer modifier instance class concept trigger prompt prefix suffix "
    "delimiter pooling first last per",
)
_TOKEN = re.compile(r"token$")
_LOOKUP_KEY = _ending("key", "cache object s3 partition sort public run")
_KEY = _ending("key pat sig signature sas jwt")
_IN_QUERY = _ending("key sig signature")
_SWITCH = re.compile(r"(?:use|no|with|without|require|enable|disable|skip|ask|show|add|is|has)_")

# A switch's value, a placeholder, or a reference such as ${oc.env:HF_TOKEN}.
_NO_VALUE = re.compile(
    r"(?i:true|false|yes|no|on|off|none|null|auto|[01]|)|\{[a-z_]+\}|\$\{.*\}|\$[A-Z_]+"
)
_FILE = re.compile(r"\S+\.(?:json|pem|key|txt|ya?ml|toml|env|ini|cfg|p12|tar|csv|parquet|pt)")
_NUMBER_OR_MARKER = re.compile(r"-?\d{1,5}|-?\d*\.\d+|\d+e-?\d|<.*>|\[.*\]")
_UUID = re.compile(r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def words_of(name: str) -> list[str]:
    """`--hf-token`, `HF_TOKEN`, `hf.token2` and `hfTokenValue` all give `hf` and `token`."""
    words = [word.lower() for word in re.findall(r"[A-Z]+\d*(?![a-z])|[A-Z]?[a-z]+\d*", name)]
    if words[-1:] in (["value"], ["string"], ["str"]):
        words.pop()
    return [*words[:-1], *(word.rstrip("0123456789") for word in words[-1:])]


def is_secret(name: str, value: str, in_query: bool = False) -> bool:
    """`in_query` says that the two are a parameter of a URL."""
    name = "_".join(words_of(name))
    if _NO_VALUE.fullmatch(value) or _VOCABULARY.search(name) or _LOOKUP_KEY.search(name):
        return False
    is_password = bool(_PASSWORD.search(name))
    if not is_password and _FILE.fullmatch(value):
        return False
    if is_password or any(pattern.search(name) for pattern in _CREDENTIAL):
        # What follows a switch is usually the next argument.
        return not _SWITCH.match(name) or looks_random(value)
    if _NUMBER_OR_MARKER.fullmatch(value):
        return False
    if _AMBIGUOUS.search(name):
        return not (name == "pwd" and value.startswith("/"))
    if _TOKEN.search(name):
        return looks_random(value) if _SWITCH.match(name) else len(value) >= 8
    if in_query and _IN_QUERY.search(name):
        return True
    return bool(_KEY.search(name)) and looks_random(value)


def looks_random(value: str) -> bool:
    runs = re.findall(r"[A-Za-z0-9+%]{16,}", value)
    kinds = (sum(bool(re.search(kind, run)) for kind in ("[a-z]", "[A-Z]", r"\d")) for run in runs)
    return any(count > 1 for count in kinds) or bool(_UUID.fullmatch(value))
