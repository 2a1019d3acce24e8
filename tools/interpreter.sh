# Sourced by the other tools. Sets $root, and defines how to get the Python that .python-version names.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

is_our_python() {
  [ "$("$1" -c 'import sys; print(*sys.version_info[:2], sep=".")' 2>/dev/null)" = "$(<"$root/.python-version")" ]
}

# Prints the path of the machine's own, or else of the one that third_party/pins.json pins.
our_python() (
  set -e
  name="python$(<"$root/.python-version")"
  if is_our_python "$name"; then
    command -v "$name"
    exit
  fi
  echo "Found no $name; fetching it." >&2
  fetcher=$(mktemp -d)
  trap 'rm -rf "$fetcher"' EXIT
  python3 -m venv "$fetcher"
  "$fetcher/bin/pip" install --quiet --constraint "$root/tools/requirements.txt" py-rattler >&2
  prefix=$(cd "$root" && "$fetcher/bin/python" -m third_party.conda python)
  echo "$prefix/bin/$name"
)
