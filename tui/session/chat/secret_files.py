"""Which files hold secrets. A folder or a glob never takes one along."""

import fnmatch
import re

_DATA = ("json", "yaml", "yml", "toml", "ini", "txt", "xml", "csv", "conf", "cfg", "properties")
_NAMES = (
    *(".env", ".env[._-]*", "*.env", "*.env.local", ".envrc", ".dev.vars", ".flaskenv"),
    *("*.pem", "*.key", "*.p8", "*.p12", "*.pfx", "*.ppk", "*.jks", "*.keystore", "*.kdbx"),
    *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", "*.ovpn", "*.secret", "*.token"),
    *(".netrc", "_netrc", ".npmrc", ".pypirc", ".pgpass", ".my.cnf", ".htpasswd", ".s3cfg"),
    *(".git-credentials", ".dockercfg", ".vault-token", ".*_history", "kubeconfig"),
    *("*.tfstate", "*.tfstate.*", "*.tfvars", "*.tfvars.json", "wp-config.php", "auth.json"),
    *(".ssh", ".gnupg", ".aws", ".azure", ".kube", ".secrets"),
    *(f"{stem}.{suffix}" for stem in ("*secret", "*secrets", "secrets.*") for suffix in _DATA),
    *(f"{stem}.{suffix}" for stem in ("*credentials", "client_secret*") for suffix in _DATA),
)
_NAME = re.compile("|".join(map(fnmatch.translate, _NAMES)), re.IGNORECASE)
_EXAMPLES = (".example", ".sample", ".template")
# A folder with such a name may be a package, so in it only source code is taken.
_STORES = {"secrets", "credentials"}
# Private keys, and the tokens that their issuers give a prefix. Each is a pattern of its own,
# since a search is fast only for one that starts with a literal.
_CONTENTS = [
    re.compile(pattern)
    for pattern in (
        r"PRIVATE KEY(?: BLOCK)?-----[\s\S]{0,200}?[A-Za-z0-9+/]{40}",
        r"AKIA(?![0-9A-Z]{9}EXAMPLE)[0-9A-Z]{16}\b",
        r"gh[pousr]_[A-Za-z0-9]{36}\b",
        r"github_pat_\w{60}",
        r"glpat-[\w-]{20}",
        r"hf_[A-Za-z]{34}\b",
        r"sk-(?:ant|proj)-[\w-]{40}",
        r"sk_live_[A-Za-z0-9]{24}",
        r"xox[abp]-\d{8,}-[\w-]{20}",
        r"AIza[\w-]{35}\b",
    )
]


def has_secret_name(path: str) -> bool:
    """Of a file, or of a folder if `path` ends in a slash."""
    *folders, name = path.lower().split("/")
    if not name:
        return folders[-1] != ".env" and bool(_NAME.match(folders[-1]))
    _, dot, suffix = name.rpartition(".")
    is_data = not dot or suffix in _DATA
    if is_data and _STORES.intersection((name, *folders[-1:])):
        return True
    is_in_secret_folder = any(f.startswith(".") and has_secret_name(f"{f}/") for f in folders)
    return is_in_secret_folder or (bool(_NAME.match(name)) and not name.endswith(_EXAMPLES))


def holds_secret(content: str) -> bool:
    return any(pattern.search(content) for pattern in _CONTENTS)
