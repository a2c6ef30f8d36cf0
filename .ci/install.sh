# shellcheck shell=bash
# What .ci/run and .ci/rest share. They set $environment, beside which all is installed.

# A dry run keeps none of the bytecode that it compiles, so it is made beforehand.
unset PYTHONDONTWRITEBYTECODE
export DO_NOT_TRACK=1 HF_HUB_DISABLE_TELEMETRY=1 USE_HUB_KERNELS=0 AWS_EC2_METADATA_DISABLED=true
export WILLFIT_XLA_PYTHON="$environment-xla/bin/python"

if ! command -v micromamba >/dev/null; then
  echo "Install micromamba first: it gets the other Pythons from conda-forge." >&2
  exit 1
fi
python3 tests/jobs/loopback_only.py true # better now than after the installs

python3 -m venv "$environment"
source "$environment/bin/activate"
pip install --quiet uv

# install_project EXTRAS
install_project() {
  # pip takes these large wheels from a local folder if it is set up with one, and uv would not.
  grep -oE '\btorch(vision)?==[0-9.]+' pyproject.toml |
    xargs pip install --quiet --no-compile
  CFLAGS=-Werror uv pip install --quiet --reinstall-package willfit --editable ".[$1]"
  # Some packages hold samples that are not valid Python.
  python -m compileall -qq -j 0 "$environment/lib" >/dev/null 2>&1 || true
  python -m compileall -q src
}

# install_beside NAME REQUIREMENT...
install_beside() {
  python3 -m venv --without-pip "$environment-$1"
  uv pip install --quiet --python "$environment-$1/bin/python" "${@:2}"
}

# TensorFlow and JAX want CUDA 12, so they cannot share PyTorch's environment.
install_xla() {
  install_beside xla --requirements tests/xla-requirements.txt "$@"
  "$WILLFIT_XLA_PYTHON" -c "import flax.linen, keras, optax" 2>/dev/null
}

# install_python VERSION FOLDER
install_python() {
  [ -x "$2/bin/python$1" ] ||
    micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$2" "python=$1"
}

# The tests of the HTML report open it in Chromium.
install_browser() {
  if ! command -v "${WILLFIT_BROWSER:-chromium}" >/dev/null; then
    local as_root=()
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq chromium >/dev/null
  fi
}

installers=()
meanwhile() {
  "$@" &
  installers+=("$!")
}

# A bare `wait` would hide an installer's failure.
finish_installing() {
  for installer in "${installers[@]}"; do wait "$installer"; done
  echo "Installed after $SECONDS s."
}

# Tests are handed out one at a time, so the order that tests/suites.py gives them holds.
run_suite() {
  pytest --suite "$1" -n auto --dist load --maxschedchunk 1 --durations 20 -rfEs "${@:2}"
}
