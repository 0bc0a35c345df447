# Completes a path inside a file, or a word of -o. Fails if the word is neither.
_h5fs_ask() {
    local line=${COMP_WORDS[*]:0:COMP_CWORD+1} found
    [[ -z ${COMP_LINE-} ]] || line=${COMP_LINE:0:${COMP_POINT-${#COMP_LINE}}}
    # Bash replaces only what follows the last @, = or : of a word.
    local tail=${2-${COMP_WORDS[COMP_CWORD]}}
    found=$("${COMP_WORDS[0]}" --complete bash "$line" "$tail" 2>/dev/null) || return
    COMPREPLY=()
    [[ -z $found ]] || mapfile -t COMPREPLY <<<"$found"
    compopt +o default +o bashdefault 2>/dev/null
    [[ ${COMPREPLY[0]-} != *[/=] ]] || compopt -o nospace 2>/dev/null
    # The list that a second Tab shows needs only the last name of each path.
    if [[ ${COMP_TYPE-} == 63 && ${#COMPREPLY[@]} -gt 1 ]]; then
        COMPREPLY=("${COMPREPLY[@]#"${tail%/*}/"}")
    fi
    return 0
}
