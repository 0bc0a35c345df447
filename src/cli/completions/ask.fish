# Finds the completions of a path inside a file, or of a word of -o. Fails if the word is neither.
function __fish_h5fs_ask
    set -l program (commandline -opc)[1]
    set -g __fish_h5fs_found ($program --complete fish (commandline -pc | string collect) 2>/dev/null)
end
complete -c h5fs -n __fish_h5fs_ask -f -a '$__fish_h5fs_found'
complete -c h5fs -n __fish_h5fs_ask -s o -x -a '$__fish_h5fs_found'
