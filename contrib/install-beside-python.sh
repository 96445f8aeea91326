#!/bin/sh
# Usage: install-beside-python.sh SOURCE PREFIX
#
# Installs PREFIX/bin/ucxdiag so that it can import the packages of the python3 on PATH, such as
# NIXL and PyTorch, and changes none of them. That Python may be a virtual environment itself.
set -eu
source=$1
prefix=$2
export UV_TOOL_DIR="$prefix/tools" UV_TOOL_BIN_DIR="$prefix/bin" UV_PYTHON_INSTALL_DIR="$prefix/python"

if python3 -m pip --version >/dev/null 2>&1; then
    python3 -m pip install --quiet --target "$prefix/uv" uv
else
    python3 -m venv "$prefix/uv"
    "$prefix/uv/bin/pip" install --quiet uv
fi

if python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    "$prefix/uv/bin/uv" tool install --no-cache --python "$(command -v python3)" "$source"
    own_packages=$("$UV_TOOL_DIR/ucxdiag/bin/python" -c 'import site; print(site.getsitepackages()[0])')
    # The image's packages come after ucxdiag's own dependencies on the import path.
    python3 >"$own_packages/image-packages.pth" <<'END'
import site

user = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
for folder in user + site.getsitepackages():
    print(f"import site; site.addsitedir({folder!r})")
END
else
    echo "python3 is older than 3.11, so ucxdiag gets a Python of its own." >&2
    echo "It can test the image's MPI and UCX, but none of its Python packages." >&2
    "$prefix/uv/bin/uv" tool install --no-cache --python '>=3.11' "$source"
fi
