#!/usr/bin/env bats
# bats file_tags=sanitized
# SVG and HTML exports, as files. tests/viewer/ opens them in a browser.
load common

# get_frame FILE NAME: prints "x width fill title" of the first frame named NAME, using an XML parser.
get_frame() {
    python3 - "$1" "$2" <<'END'
import sys, xml.etree.ElementTree as tree
for title, box, *_ in tree.parse(sys.argv[1]).find(".//*[@id='frames']"):
    if title.text.startswith(sys.argv[2] + " ("):
        print(box.get("x"), box.get("width"), box.get("fill"), title.text)
        break
END
}

@test "frames are merged, ordered by name, and as wide as their weight" {
    printf 'main;b 1024\nmain;a;x 512\nmain;b 1024\nmain 1536\n' >in.folded
    heaptap export in.folded -o out.svg
    [[ $(get_frame out.svg main) == "12.000 1176.000 "*"main (4.0 KiB, 100.0%)" ]]
    [[ $(get_frame out.svg x) == "12.000 147.000 "*"x (512 B, 12.5%)" ]]
    [[ $(get_frame out.svg b) == "159.000 588.000 "*"b (2.0 KiB, 50.0%)" ]]
}

@test "a differential graph is red for growth, blue for shrinkage, grey for neither" {
    printf 'main;up 100\nmain;down 800\nmain;same 100\n' >old.folded
    printf 'main;up 800\nmain;down 100\nmain;same 100\n' >new.folded
    heaptap diff old.folded new.folded -o diff.svg
    [[ $(get_frame diff.svg up) == *"#e8957f up (800 B, 80.0%, +700 B)" ]]
    [[ $(get_frame diff.svg down) == *"#8ab7e0 down (100 B, 10.0%, -700 B)" ]]
    [[ $(get_frame diff.svg same) == *"#e8e8e4 same"* ]]
    printf 'main;up 100 800\nmain;down 800 100\nmain;same 100 100\n' >both.folded
    heaptap export both.folded -o both.svg
    [ "$(get_frame both.svg up)" = "$(get_frame diff.svg up)" ]
}

@test "any bytes in a name make well-formed XML with no control characters" {
    printf 'main;<a>&"]]>\001\033[2J\377\357\277\276 10\nmain;%s 1\n' "$(printf '漢%.0s' {1..99})" >in.folded
    heaptap export in.folded -o out.svg
    [[ $(get_frame out.svg main) == *"(11 B, 100.0%)" ]]
    run ! grep -q $'\033' out.svg
}

@test "small and deep frames are omitted with a note, and counted in their callers" {
    { seq -f 'main;f%g 1' 100000; seq -s ';' 100000 | sed 's/$/x 100000/'; } >in.folded
    heaptap export in.folded -o out.svg
    [[ $(get_frame out.svg main) == *" 588.000 "*"(97.7 KiB, 50.0%)" ]]
    [ "$(grep -c '^<g><title>' out.svg)" -eq 1002 ]
    grep -q 'are omitted' out.svg
    heaptap export in.folded -o out.html
    [ "$(stat -c %s out.html)" -lt 2000000 ]
}

@test "an empty selection produces an SVG with a message" {
    echo 'main 10' >in.folded
    heaptap export in.folded --require absent -o out.svg
    grep -q 'matches nothing' out.svg
    [ -z "$(get_frame out.svg all)" ]
}

@test "the HTML file contains its findings without scripts, and refers to no other host" {
    run_traced 1 shop.htap "$PROGRAMS/viewer_shop"
    heaptap export shop.htap -o out.html
    grep -q '^<p>Peak.*load_index' out.html
    [ "$(grep -Eo 'https?://[a-z0-9.]+' out.html | sort -u)" = http://www.w3.org ]
}
