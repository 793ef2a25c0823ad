# shellcheck shell=bash
# Sourced after use_layer. Fetches distilgpt2, since the tests have no network, and sets HF_HOME.
# shellcheck source=scripts/paths.sh
source scripts/paths.sh

export HF_HOME=$muster_cache/huggingface
if [[ ! -f $HF_HOME/has-distilgpt2 ]]; then
    HF_HUB_OFFLINE=0 "$MUSTER_VENV/bin/python" -c '
import sys, huggingface_hub
for name in sys.argv[1:]:
    huggingface_hub.hf_hub_download("distilbert/distilgpt2", name)
' config.json generation_config.json model.safetensors tokenizer.json tokenizer_config.json \
        vocab.json merges.txt
    touch "$HF_HOME/has-distilgpt2"
fi
