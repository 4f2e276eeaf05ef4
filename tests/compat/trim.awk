# usage: awk -f trim.awk OLD.abi NEW.abi
# Prints NEW without its new enumerators, and without the fields appended to structs that may grow:
# those with a struct_size, and those that only the library allocates. A suppression in abidiff
# would also hide every other change to such a type. A field put in the old tail padding stays, and
# is a break, since struct_size cannot tell whether it is there.

function attribute(name) {
    match($0, " " name "='[^']*'")
    return substr($0, RSTART + length(name) + 3, RLENGTH - length(name) - 4)
}

BEGIN { may_grow["xfetch_lease"] = may_grow["xfetch_host"] = may_grow["xfetch_origin_state"] = 1 }

/<class-decl .*size-in-bits/ {
    struct = attribute("name")
    bits = attribute("size-in-bits") + 0
}

FNR == NR {
    if (/<class-decl .*size-in-bits/)
        old_bits[struct] = bits
    if (/<var-decl name='struct_size'/)
        may_grow[struct] = 1
    if (/<enumerator /)
        old_enumerators[attribute("name")] = 1
    next
}

/<enumerator / && !(attribute("name") in old_enumerators) { next }

/<class-decl .*size-in-bits/ {
    grown = (struct in may_grow) && (struct in old_bits) && bits > old_bits[struct]
    if (grown)
        sub(/size-in-bits='[0-9]+'/, "size-in-bits='" old_bits[struct] "'")
}
/<data-member / { appended = grown && attribute("layout-offset-in-bits") + 0 >= old_bits[struct] }
!appended
/<\/data-member>/ { appended = 0 }
