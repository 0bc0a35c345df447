# Completes a path inside a file, or a word of -o. Fails if the word is neither.
_h5fs_ask() {
    local line="${words[1,CURRENT-1]} $QIPREFIX$PREFIX" output
    # The menu is to show only the last name of each path.
    output=$(${(Q)words[1]} --complete "$line" "${PREFIX##*/}" 2>/dev/null) || return
    compset -P '*/'
    local -a found=(${(f)output})
    compadd -S '' -- ${(M)found:#*[/=]}
    compadd -- ${found:#*[/=]}
    return 0
}
