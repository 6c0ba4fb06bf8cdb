"""A `sitecustomize` for the Pythons that the lab's tests start, which saves a third of their time.

Ansible compiles the collection again in every playbook, and a module's whole payload in every task. This keeps what it
compiles, beside this file. The benchmark does without it.
"""

import _imp
import builtins
import gc
import marshal
import os
import sys
from _blake2 import blake2b

_compile = builtins.compile


def compile_once(source, filename, mode, flags=0, dont_inherit=False, *more, **options):
    is_import = mode == "exec" and dont_inherit and not (flags or more or options) and isinstance(source, (bytes, str))
    if not is_import:
        return _compile(source, filename, mode, flags, dont_inherit, *more, **options)
    digest = blake2b(source if isinstance(source, bytes) else source.encode(), digest_size=16).hexdigest()
    path = os.path.join(os.path.dirname(__file__), f"{digest}.{sys.implementation.cache_tag}")
    if os.path.exists(path):
        with open(path, "rb") as stream:
            code = marshal.loads(stream.read())
        _imp._fix_co_filename(code, str(filename))
        return code
    code = _compile(source, filename, mode, flags, dont_inherit)
    with open(f"{path}.{os.getpid()}", "wb") as stream:
        stream.write(marshal.dumps(code))
    os.replace(stream.name, path)
    return code


builtins.compile = compile_once
gc.set_threshold(100_000)  # most of them end before a collection would free anything
