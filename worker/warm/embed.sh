#!/bin/sh
# Usage: embed.sh FILE...
# Prints a C initialiser {name, size, text} for each file. The text ends in a NUL of its own.
set -eu
for file; do
    echo "{\"${file##*/}\", $(wc -c <"$file"), (const unsigned char[]){"
    od -An -v -tu1 "$file" | sed 's/[0-9][0-9]*/&,/g'
    echo "0}},"
done
