# The command line itself: help, usage errors, colour, pipes, the manual and completion.
# bats file_tags=sanitized
# shellcheck disable=SC2016
load common

teardown() {
    tmux -S tmux.sock kill-server 2>/dev/null || true
}

list_commands() {
    heaptap help | sed -n '/^Commands/,/^$/s/^  \([a-z][a-z]*\) .*/\1/p'
}

# run_on_terminal COMMAND: runs COMMAND on a pseudo-terminal, and prints its raw output.
run_on_terminal() {
    TERM=xterm script -qec "$1" /dev/null </dev/null
}

@test "--version prints the version; --help or no command prints the usage" {
    run -0 heaptap --version
    [[ $output =~ ^heaptap\ [0-9]+\.[0-9]+\.[0-9]+$ ]]
    run -0 --separate-stderr heaptap --help
    [[ $output == *"Usage: heaptap COMMAND"* && -z $stderr ]]
    run -2 --separate-stderr heaptap
    [[ -z $output && $stderr == *"Usage: heaptap COMMAND"* ]]
}

@test "every command has help with an example, and every option in an example exists" {
    [[ $(list_commands | xargs) == "run attach detach snapshot top report "* ]]
    for name in $(list_commands); do
        heaptap "$name" --help >"$name.help"
        heaptap help "$name" | cmp - "$name.help"
        sed -n '/^Examples/,/^$/p' "$name.help" | grep -o "heaptap $name.*" >examples
        sed 's/ -- .*//; s/[|;].*//' examples | grep -oE ' --[a-z-]+' | while read -r option; do
            grep -qE "^  (-., )?$option( |$)" "$name.help"
        done
    done
}

@test "a mistyped command or option gets a suggestion" {
    run -2 heaptap reprot
    [[ $output == "heaptap: 'reprot' is not a command; did you mean 'report'?" ]]
    run -2 heaptap snap
    [[ $output == *"did you mean 'snapshot'?" ]]
    run -2 heaptap frobnicate
    [[ $output == *"'heaptap help' lists them" ]]
    run -2 heaptap report --live-ta=peak x
    [[ $output == "heaptap: report has no option --live-ta; did you mean --live-at?" ]]
    run -2 heaptap run -output x true
    [[ $output == *"did you mean --output?" ]]
    run -2 heaptap report --zzzzz x
    [[ $output == *"'heaptap help report' lists them" ]]
    run -2 heaptap /bin/true
    [[ $output == *"'heaptap run PROGRAM' traces"* ]]
}

@test "usage errors name the missing or unexpected argument" {
    run -2 heaptap report
    [[ $output == *"usage: heaptap report [OPTIONS] INPUT..." ]]
    run -2 heaptap snapshot 1 2
    [[ $output == *"unexpected operand '2'"* ]]
    run -2 heaptap report x --size
    [[ $output == *"--size requires a value: --size RANGE" ]]
    run -2 heaptap report --json=1 x
    [[ $output == *"--json takes no value" ]]
    run -2 heaptap run --debug-dir nosuch touch started
    [[ $output == "heaptap: --debug-dir nosuch: No such file or directory" && ! -e started ]]
}

@test "a pid given as an input file gets a hint to use snapshot" {
    for command in report 'view --no-browser' 'check --max-peak 1G' 'export -f svg' dump leaks "diff $$"; do
        # shellcheck disable=SC2086
        run -2 heaptap $command $$
        [[ $output == *"$$ is a running process, not a file; 'heaptap snapshot $$'"* ]]
    done
    run -2 heaptap report 2147483647
    [[ $output == *"No such file or directory" ]]
}

@test "control characters in an argument are escaped in messages" {
    run -2 heaptap $'\e[31mx'
    [[ $output == *'\x1b[31mx'* && $output != *$'\e'* ]]
}

@test "options may follow operands, - is stdin, and -- ends the options" {
    echo 'main;grow 4096' >-odd
    run -0 heaptap export - --format=folded <-odd
    [[ $output == 'main;grow 4096' ]]
    run -0 heaptap export --format folded -o - -- -odd
    [[ $output == 'main;grow 4096' ]]
}

@test "colour is for terminals only, and NO_COLOR turns it off" {
    [[ $(heaptap help) != *$'\e'* ]]
    [[ $(NO_COLOR='' run_on_terminal 'heaptap help') == *$'\e[1mCommands'* ]]
    [[ $(NO_COLOR=1 run_on_terminal 'heaptap help') != *$'\e'* ]]
    [[ $(run_on_terminal 'TERM=dumb heaptap help') != *$'\e'* ]]
}

@test "a closed pipe causes a silent exit even with SIGPIPE ignored; a full disk is reported" {
    seq -f 'main;f%.0f 1' 50000 >many.folded
    run -0 --separate-stderr bash -c 'trap "" PIPE; heaptap export --format folded many.folded | head -n 1'
    [[ $output == 'main;f1 1' && -z $stderr ]]
    run -2 bash -c 'heaptap help >/dev/full'
    [[ $output == *"No space left on device" ]]
}

@test "docs/commands.md is current: run 'make reference' if not" {
    heaptap manual markdown | diff "$ROOT/docs/commands.md" -
}

@test "the man page has every command and setting, and formats without a warning" {
    heaptap manual man >heaptap.1
    run -0 --separate-stderr env MANWIDTH=200 man --warnings -l heaptap.1
    [[ -z $stderr ]]
    for word in $(list_commands | sed 's/^/heaptap_/') --live-at --debug-dir; do
        [[ $output == *"${word/_/ }"* ]]
    done
    [[ $output == *HEAPTAP_MAX_SIZE* ]]
}

# get_completions WORD...: prints bash's completions for the last word.
get_completions() {
    bash -c 'source <(heaptap completion bash)
        COMP_WORDS=(heaptap "$@") COMP_CWORD=$#
        _heaptap
        echo "${COMPREPLY[*]}"' _ "$@"
}

@test "bash completes commands, options, choices, files and programs" {
    heaptap completion bash | shellcheck -
    touch 'my trace.htap'
    mkdir my-directory
    [[ $(get_completions rep) == report ]]
    [[ $(get_completions report --live) == --live-at ]]
    [[ $(get_completions report --metric peak) == 'peak-bytes peak-count' ]]
    [[ $(get_completions report --by = fu) == function ]]
    [[ $(get_completions report --by line 'my ') == 'my trace.htap' ]]
    [[ $(get_completions report --debug-dir my) == my-directory ]]
    [[ $(get_completions report --size my) == '' ]]
    [[ $(get_completions run --rate 1 -- shellch) == shellcheck* ]]
    [[ $(get_completions run cat 'my ') == 'my trace.htap' ]]
    [[ $(get_completions run cat --rat) == '' ]]
    [[ " $(get_completions top '') " == *" $$ "* ]]
    [[ $(get_completions completion z) == zsh ]]
}

# assert_completes_to INPUT EXPECTED
assert_completes_to() {
    tmux -S tmux.sock send-keys C-u "$1" Tab
    wait_until screen_contains "$2"
}

screen_contains() {
    tmux -S tmux.sock capture-pane -p | grep -qF -- "$1"
}

@test "zsh completes commands, options, choices, files and programs" {
    mkdir functions
    heaptap completion zsh >functions/_heaptap
    touch yesterday.htap
    tmux -S tmux.sock -f /dev/null new-session -d zsh -f 3>&-
    tmux -S tmux.sock send-keys 'fpath=($PWD/functions $fpath); autoload compinit; compinit -uD; echo $((6*7))go' Enter
    wait_until screen_contains 42go
    assert_completes_to 'heaptap rep' 'heaptap report'
    assert_completes_to 'heaptap report --live' 'heaptap report --live-at'
    assert_completes_to 'heaptap report --by fu' 'heaptap report --by function'
    assert_completes_to 'heaptap report --json yest' 'heaptap report --json yesterday.htap'
    assert_completes_to 'heaptap run --rate 1 -- shellch' 'heaptap run --rate 1 -- shellcheck'
    assert_completes_to 'heaptap completion z' 'heaptap completion zsh'
}
