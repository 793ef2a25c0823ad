#!/bin/sh
# Usage: embed.sh FILE...
# Prints a C initialiser {name, text} for each file.
set -eu
for file; do
    echo "{\"${file##*/}\", (const unsigned char[]){"
    od -An -v -tu1 "$file" | sed 's/[0-9][0-9]*/&,/g'
    echo "0}},"
done
