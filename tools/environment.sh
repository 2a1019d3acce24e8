# Sourced by the other tools, with a requirements file: sets up .venv, and builds and installs the package in it.

source "$(dirname "${BASH_SOURCE[0]}")/interpreter.sh"
if ! is_our_python "$root/.venv/bin/python"; then
  python=$(our_python)
  "$python" -m venv --clear "$root/.venv"
fi
source "$root/.venv/bin/activate"
unset PYTHONDONTWRITEBYTECODE # TensorFlow takes three times as long to import without bytecode

installed="$VIRTUAL_ENV/.installed-$1"
if ! cat "$root"/tools/requirements*.txt "$root/pyproject.toml" | cmp -s - "$installed"; then
  echo "Installing $1 and building tf_cpuopt; this takes a few minutes the first time." >&2
  pip install --quiet --no-compile -r "$root/tools/$1"
  # It requires `tensorflow` by that name, which would be laid over tensorflow-cpu.
  pip install --quiet --no-compile --no-deps "tf-keras==2.22.*"
  pip install --quiet --no-build-isolation --editable "$root"
  cat "$root"/tools/requirements*.txt "$root/pyproject.toml" >"$installed"
else
  (cd "$root" && python -m tools.building.bazel)
fi
