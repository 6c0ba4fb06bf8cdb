"""Simulated modinfo. Half of a host's commands are this one, so it is a script that imports nothing but sys."""

import sys


def indexed(root: str, kernel: str) -> str:
    """The file that modprobe would load."""
    entry = _read(root, f"/lib/modules/{kernel}/modules.dep").partition(":")[0]
    return f"/lib/modules/{kernel}/{entry}" if entry else ""


def fields_of(root: str, path: str) -> dict[str, str]:
    pairs = (entry.partition("=") for entry in _read(root, path).split("\0")[:-1])
    return {key.strip(): value for key, equals, value in pairs if equals}


def run(root: str, *args: str) -> tuple[int, str]:
    kernel = args[args.index("-k") + 1] if "-k" in args else _read(root, "/proc/sys/kernel/osrelease")
    path = args[-1] if "/" in args[-1] else indexed(root, kernel)
    fields = fields_of(root, path)
    if not fields:
        return 1, f"modinfo: ERROR: Module {args[-1]} not found."
    return 0, "\n".join(f"{key + ':':16}{value}" for key, value in {"filename": path, **fields}.items())


def _read(root: str, path: str) -> str:
    try:
        with open(f"{root}/{path}") as stream:
            return stream.read().strip()
    except OSError:
        return ""


if __name__ == "__main__":
    code, output = run(*sys.argv[1:])
    print(output, file=sys.stderr if code else sys.stdout)
    sys.exit(code)
