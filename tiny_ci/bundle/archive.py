"""The package in its two installed forms: an archive of sources, and one file of byte-code."""

from __future__ import annotations

import ast
import hashlib
import importlib.util
import io
import marshal
import zipfile
import zlib
from pathlib import Path
from types import CodeType
from typing import Any

import tiny_ci
from tiny_ci.bundle import finder, untyping

LIBRARY = "/usr/lib/tiny-ci"
ARCHIVE = f"{LIBRARY}/source.zip"
DATA_FOLDERS = ("units", "conf")
LOADER = "tiny_ci_bundle"


def sources() -> dict[str, bytes]:
    """Our own files by their names in the archive, from a checkout, a wheel or an install."""
    package = Path(getattr(tiny_ci, "__file__", ARCHIVE)).parent
    if not (package / "__init__.py").is_file():
        return unpack(Path(ARCHIVE).read_bytes())
    files = {f"tiny_ci/{path.relative_to(package)}": path for path in package.rglob("*.py")}
    for name in DATA_FOLDERS:
        folder = package / name if (package / name).is_dir() else package.parent / name
        files.update({f"{name}/{path.name}": path for path in folder.iterdir() if path.is_file()})
    return {name: path.read_bytes() for name, path in files.items()}


def pack(files: dict[str, bytes]) -> bytes:
    """The same files always give the same bytes."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name in sorted(files):
            member = zipfile.ZipInfo(name)
            member.external_attr = 0o644 << 16
            archive.writestr(member, files[name], zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def unpack(packed: bytes) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def code_file(packed: bytes) -> str:
    """The name of the file of byte-code that is made from this archive."""
    return f"{hashlib.sha256(packed).hexdigest()[:16]}.code"


def byte_code(packed: bytes) -> dict[str, bytes]:
    """For the running Python: every module's byte-code, and a .pyc that makes it importable."""
    files, index = unpack(packed), ""
    modules = {path: _compiled(text, path) for path, text in files.items() if path.endswith(".py")}
    code = dictionary = _dictionary(list(modules.values()))
    for path, raw in modules.items():
        name = path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        packer = zlib.compressobj(9, wbits=finder.RAW, zdict=dictionary)
        piece = packer.compress(raw) + packer.flush()
        index += f"\n{name} {len(piece)} {len(code)} {int(path.endswith('/__init__.py'))}"
        code += piece
    beside = f"os.path.dirname(__file__) + '/{code_file(packed)}'"
    ending = f"sys.meta_path.insert(0, Finder({beside}, {index!r}))\n"
    start = "tiny_ci/bundle/finder.py"
    header = importlib.util.MAGIC_NUMBER + b"\1\0\0\0" + bytes(8)  # never checked against a source
    loader = header + _compiled(files[start] + ending.encode(), start)
    return {code_file(packed): code, f"{LOADER}.pyc": loader}


def _dictionary(modules: list[bytes]) -> bytes:
    """Samples from all through the package. Each module is small, and packs badly alone."""
    whole, samples = b"".join(modules), 64
    starts = (len(whole) * number // samples for number in range(samples))
    return b"".join(whole[start : start + finder.DICTIONARY_SIZE // samples] for start in starts)


def _compiled(text: bytes, path: str) -> bytes:
    tree = untyping.without_types(ast.parse(text))
    for node in ast.walk(tree):  # a traceback needs only lines, and columns take much room
        vars(node).update(col_offset=-1, end_col_offset=-1, end_lineno=getattr(node, "lineno", 0))
    code = compile(tree, f"{ARCHIVE}/{path}", "exec", dont_inherit=True, optimize=2)
    return marshal.dumps(_with_short_names(code))


def _with_short_names(code: CodeType) -> CodeType:
    """From Python 3.11 a function also has a dotted name, which no traceback shows."""
    inner = (_with_short_names(c) if isinstance(c, CodeType) else c for c in code.co_consts)
    short: dict[str, Any] = {"co_qualname": code.co_name} if hasattr(code, "co_qualname") else {}
    return code.replace(co_consts=tuple(inner), **short)
