# shellcheck shell=bash
# For a suite that needs more Python packages than the shared virtual environment has.
# shellcheck source=scripts/paths.sh
source scripts/paths.sh

# Usage: use_layer NAME REQUIREMENTS
# Points MUSTER_VENV at an environment that adds those packages to the shared one's.
use_layer() {
    local layer=$muster_cache/$1-venv wanted
    local where='import site; print(site.getsitepackages()[0])'
    wanted=$(echo "$MUSTER_VENV" | cat - "$2" scripts/{requirements,constraints}.txt | sha256sum)
    if [[ ! -f $layer/stamp || $(<"$layer/stamp") != "$wanted" ]]; then
        echo "installing $2 into $layer"
        "$MUSTER_VENV/bin/python" -m venv --without-pip "$layer"
        "$MUSTER_VENV/bin/python" -c "$where" >"$("$layer/bin/python" -c "$where")/shared.pth"
        # A constraint may name no extra.
        "$layer/bin/python" -m pip install --quiet --disable-pip-version-check --requirement "$2" \
            --constraint <(sed 's/\[.*\]//' scripts/{requirements,constraints}.txt)
        echo "$wanted" >"$layer/stamp"
    fi
    export MUSTER_VENV=$layer
}
