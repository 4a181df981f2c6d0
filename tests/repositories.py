"""Git repositories for the tests."""

import subprocess


def git(root, *words):
    settings = ("user.name=t", "user.email=t@example.com", "protocol.file.allow=always")
    command = ["git", *(word for setting in settings for word in ("-c", setting)), *words]
    return subprocess.check_output(command, cwd=root, text=True, stderr=subprocess.DEVNULL).strip()


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def committed(root, files):
    write(root, files)
    for words in ("init -q -b main", "add -A", "commit -qm files"):
        git(root, *words.split())
    return root


def snapshot(root):
    """Every entry under it, those of .git too."""
    return {
        path: (path.lstat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in root.rglob("*")
    }
