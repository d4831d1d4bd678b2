# Completion of brolga for fish. The command itself gives the candidates.

function __brolga_complete
    set -l words (commandline -opc | string replace -r '^~/' "$HOME/")
    set -l token (commandline -ct)
    set -l typed (string unescape -- $token)
    set -l answer ($words[1] __complete -- $words[2..-1] "$typed" 2>/dev/null)
    set -l option (string match -r -- '^--[^=]*=' $token)
    # What fish offers for a command that it does not know.
    set -l files (complete -C "__brolga_files "(string replace -r -- '^--[^=]*=' '' $token))

    set -l candidates $answer[2..-1]
    switch "$answer[1]"
        case words
        case directories
            set -a candidates (string match -r -- '.*/(?:\t.*)?$' $files)
        case 'files *'
            set -l extensions (string replace 'files ' '' $answer[1])
            set -a candidates (string match -r -- ".*(?:/|\.(?:$extensions))(?:\t.*)?\$" $files)
        case '*'
            set -a candidates $files
    end
    string join \n -- "$option"$candidates
end

complete -c brolga -f -a '(__brolga_complete)'
