# Sourced by the other scripts: brings .venv up to date and activates it.
# PYTHON chooses the interpreter for a new .venv.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
extras=dev
if nvidia-smi --list-gpus >/dev/null 2>&1; then
    extras=dev,cuda
fi

# The install also compiles the bridge, so its sources count as well.
stamp=$root/.venv/installed
wanted="$extras $(cd "$root" && cat pyproject.toml setup.py ort_ops/runtime/*.{pyx,pxi,pxd,h} | sha256sum)"
if [[ $(cat "$stamp" 2>/dev/null) != "$wanted" ]] || ! compgen -G "$root/ort_ops/runtime/bridge.*.so" >/dev/null; then
    echo "Installing ort-ops[$extras] in $root/.venv" >&2
    [[ -x $root/.venv/bin/pip ]] || "${PYTHON:-python3}" -m venv "$root/.venv"
    (cd "$root" && .venv/bin/pip install --quiet --editable ".[$extras]" >&2)
    echo "$wanted" >"$stamp"
fi
source "$root/.venv/bin/activate"
