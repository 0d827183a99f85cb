#!/bin/sh
# Answers from the table in environment.yml. With `test`, what the tests need is included.
#
#   packages.sh COLUMN [test]   the cells of a column: conda, library, header, apt, dnf or pacman
#   packages.sh advise [test]   how to install everything on this system
#   packages.sh advise NAME...  how to install these, given by their names in conda-forge
set -eu
table=$(dirname "$0")/../environment.yml

# cells COLUMN [test | NAME...]
cells() {
    column=$1
    shift
    awk -v column="$column" -v rows="$*" '
        BEGIN {
            split("- conda # for library header apt dnf pacman", columns)
            for (c in columns) if (columns[c] == column) field = c
        }
        $1 != "-" || $3 != "#" || $field == "-" { next }
        rows == "test" || (rows == "" && $4 != "test") || index(" " rows " ", " " $2 " ") {
            print $field
        }' "$table" | paste -sd ' ' -
}

advise() {
    # shellcheck disable=SC1091
    case " $([ ! -f /etc/os-release ] || { . /etc/os-release && echo "${ID:-} ${ID_LIKE:-}"; }) " in
    *" debian "* | *" ubuntu "*) install="apt-get install $(cells apt "$@")" ;;
    *" fedora "* | *" rhel "*) install="dnf install $(cells dnf "$@")" ;;
    *" arch "*) install="pacman -S $(cells pacman "$@")" ;;
    *) install="" ;;
    esac
    [ -z "$install" ] || printf 'On this system run:\n  sudo %s\n' "$install"
    case $install in dnf*) echo "RHEL and its kin need the EPEL and CRB repositories for that." ;; esac
    echo "Without root, use conda, mamba or micromamba:"
    echo "  conda create -n tensorlith -c conda-forge $(cells conda) && conda activate tensorlith"
}

if [ "$1" = advise ]; then "$@"; else cells "$@"; fi
