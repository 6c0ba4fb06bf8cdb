"""A `sitecustomize` for the Pythons that the lab's tests start, which spares them work that each would repeat.

Ansible compiles the collection again in every playbook, and a module's whole payload in every task, and Python compiles
the methods of every dataclass at every start. This keeps what they compile, beside this file. The benchmark does
without it.
"""

import _imp
import builtins
import dataclasses
import gc
import marshal
import os
import sys
from _blake2 import blake2b

_FOLDER, _compile = os.path.dirname(__file__), builtins.compile


def compile_once(source, filename, mode, flags=0, dont_inherit=False, *more, **options):
    is_import = mode == "exec" and dont_inherit and not (flags or more or options) and isinstance(source, (bytes, str))
    if not is_import:
        return _compile(source, filename, mode, flags, dont_inherit, *more, **options)
    digest = blake2b(source if isinstance(source, bytes) else source.encode(), digest_size=16).hexdigest()
    path = f"{_FOLDER}/{digest}.{sys.implementation.cache_tag}"
    try:
        with open(path, "rb", buffering=0) as stream:
            code = marshal.loads(stream.read())
    except FileNotFoundError:
        code = _compile(source, filename, mode, flags, dont_inherit)
        with open(f"{path}.{os.getpid()}", "wb") as stream:
            stream.write(marshal.dumps(code))
        os.replace(stream.name, path)
    _imp._fix_co_filename(code, str(filename))
    return code


def exec_compiled_once(source, *namespaces):
    exec(compile_once(source, "<string>", "exec", dont_inherit=True), *namespaces)


builtins.compile, dataclasses.exec = compile_once, exec_compiled_once
gc.set_threshold(100_000)  # most of them end before a collection would free anything
