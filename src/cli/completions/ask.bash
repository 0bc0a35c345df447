# Completes a path inside a file, or a word of -o. Fails if the word is neither.
_h5fs_ask() {
    local line=${COMP_WORDS[*]:0:COMP_CWORD+1} found
    [[ -z ${COMP_LINE-} ]] || line=${COMP_LINE:0:${COMP_POINT-${#COMP_LINE}}}
    # Bash replaces only what follows the last @, = or : of a word, which is $2.
    found=$("${COMP_WORDS[0]}" --complete "$line" "${2-${COMP_WORDS[COMP_CWORD]}}" 2>/dev/null) || return
    COMPREPLY=()
    [[ -z $found ]] || mapfile -t COMPREPLY <<<"$found"
    compopt -o filenames +o default +o bashdefault 2>/dev/null
    [[ ${COMPREPLY[0]-} != *[/=] ]] || compopt -o nospace 2>/dev/null
    return 0
}
