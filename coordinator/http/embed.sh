#!/bin/sh
# Usage: embed.sh FILE...
# Prints the files of the page as rows of the table of assets in http.c.
set -eu
for file; do
    case $file in
    *.html) type=text/html ;;
    *.css) type=text/css ;;
    *.js) type=text/javascript ;;
    *.svg) type=image/svg+xml ;;
    esac
    echo "{\"/${file##*/}\", \"$type; charset=utf-8\", (const unsigned char[]){"
    od -An -v -tu1 "$file" | sed 's/[0-9][0-9]*/&,/g'
    echo '0}},'
done
