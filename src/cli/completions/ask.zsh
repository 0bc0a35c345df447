# Completes a path inside a file, or a word of -o. Fails if the word is neither.
_h5fs_ask() {
    local line="${words[1,CURRENT-1]} $QIPREFIX$PREFIX" output
    if ! output=$(${(Q)words[1]} --complete zsh "$line" 2>/dev/null); then
        # With no subcommand, the words are a file and a mount point.
        [[ $PREFIX != -* && ($CURRENT == 2 || $words[2] == (-*|*[./]*) || -e $words[2]) ]] && _files
        return 1
    fi
    # The candidates are only the last names of their paths.
    compset -P '*/'
    local -a found=(${(f)output})
    compadd -S '' -- ${(M)found:#*[/=]}
    compadd -- ${found:#*[/=]}
    return 0
}
