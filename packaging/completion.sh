# shellcheck shell=bash
# Completion for muster. It reads the program's own --help, so it always fits the version at hand.

_muster_offer() {
    mapfile -t COMPREPLY < <(compgen "${@:2}" -- "$1")
}

# Usage: _muster_value PLACEHOLDER WORD
_muster_value() {
    case $1 in
    FILE | PATH) compopt -o default 2>/dev/null ;;
    DIR) compopt -o dirnames 2>/dev/null ;;
    SIG) _muster_offer "$2" -W "$(compgen -A signal SIG | cut -c 4-)" ;;
    *'|'*) _muster_offer "$2" -W "$(tr '|' '\n' <<<"$1" | grep -x '[a-z0-9-]*')" ;;
    esac
    return 0
}

_muster() {
    local program=${1/#\~/$HOME} word=$2 flag=$3 help spellings placeholder i
    COMPREPLY=()
    if ((COMP_CWORD == 1)) || [[ ${COMP_WORDS[1]} == help ]]; then
        help=$("$program" --help | sed -n '/^Commands:/,/^$/s/^  \([a-z]*\) .*/\1/p')
        _muster_offer "$word" -W "$help help --help --version"
        return
    fi
    for ((i = 2; i < COMP_CWORD; i++)); do
        [[ ${COMP_WORDS[i]} == -- ]] || continue
        if declare -F _command_offset >/dev/null; then
            _command_offset $((i + 1))
        else
            compopt -o default 2>/dev/null
        fi
        return 0
    done
    help=$("$program" "${COMP_WORDS[1]}" --help 2>/dev/null) || return 0
    spellings=$(sed -n 's/^  -/-/; T; s/  .*//; s/,//g; p' <<<"$help")
    # Bash makes a word of the sign in --flag=value.
    [[ $flag != = ]] || flag=${COMP_WORDS[COMP_CWORD - 2]}
    placeholder=$(awk -v flag="$flag" \
        '$NF !~ /^-/ { for (i = 1; i < NF; i++) if ($i == flag) print $NF }' <<<"$spellings")
    if [[ $placeholder ]]; then
        _muster_value "$placeholder" "${word#=}"
    elif [[ $word == -* ]]; then
        _muster_offer "$word" -W "$(grep -oE -- '(^| )--[a-z0-9_-]+' <<<"$spellings") --help"
    elif [[ ${help%%$'\n'*} == *...* ]]; then
        compopt -o default 2>/dev/null # It takes a program or a script.
    fi
    return 0
}

complete -F _muster muster
