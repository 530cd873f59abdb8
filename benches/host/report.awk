# Turns lines of "column <tab> test <tab> microseconds" into a table of the best times, and into a chart if one is named.

BEGIN {
    FS = "\t"
    n_columns = split("rust c oshmem mpi sos floor", columns, " ")
    split("Rust C OSHMEM MPI SOS floor", titles, " ")
}

{ ran[$1] }
$1 != "floor" && !($2 in seen) { seen[$2]; tests[++n_tests] = $2 }
!(($1, $2) in least) || $3 + 0 < least[$1, $2] { least[$1, $2] = $3 + 0 }

function lesser(a, b) { return a && (!b || a < b) ? a : b }
function cell(text) { printf " %9s", text }
function time(x) { cell(x ? sprintf(x >= 1000 ? "%.0f" : "%.3g", x) : "-") }

# How many times as fast `ours` is as `theirs`. Start-up does not count towards the mean of that name.
function ratio(mean, test, ours, theirs) {
    if (!ours || !theirs || test ~ /^memcpy/) return cell("-")
    cell(sprintf("%.1fx", theirs / ours))
    if (test ~ /^(empty|resident)/) return
    logs[mean] += log(theirs / ours)
    counts[mean]++
    if (mean == "c") { bars[counts[mean]] = theirs / ours; labels[counts[mean]] = test }
}

function mean_of(mean) { return exp(logs[mean] / counts[mean]) }

# A bar for each ratio, from 1x, on a logarithmic scale.
function draw(    i, x, y, one, doubling, bottom) {
    one = 250; doubling = 80; bottom = 40 + 18 * counts["c"]
    printf "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 720 %d' font-family='sans-serif' font-size='12'>\n", bottom + 26 >chart
    print "<rect width='100%' height='100%' fill='white'/>" >chart
    printf "<text x='360' y='22' text-anchor='middle' font-size='14'>Times as fast as Open MPI, from C, on %d PEs</text>\n", np >chart
    for (i = 0; i <= 5; i++) {
        x = one + i * doubling
        printf "<path d='M%d 36V%d' stroke='%s'/>", x, bottom, i ? "#ddd" : "#555" >chart
        printf "<text x='%d' y='%d' text-anchor='middle'>%dx</text>\n", x, bottom + 16, 2 ^ i >chart
    }
    for (i = 1; i <= counts["c"]; i++) {
        x = one + doubling * log(bars[i]) / log(2); y = 22 + 18 * i
        printf "<text x='200' y='%d' text-anchor='end'>%s</text>", y + 11, labels[i] >chart
        printf "<path d='M%d %dH%.0f' stroke='#b7410e' stroke-width='13'/>", one, y + 7, x >chart
        printf "<text x='%.0f' y='%d'>%.1f</text>\n", (x > one ? x : one) + 5, y + 11, bars[i] >chart
    }
    print "</svg>" >chart
}

END {
    printf "%-30s", np " PEs, microseconds"
    for (c = 1; c <= n_columns; c++) if (columns[c] in ran) cell(titles[c])
    if ("rust" in ran) cell("Rust:OMPI")
    cell("C:OMPI")
    if ("sos" in ran) cell("C:SOS")
    print ""
    for (t = 1; t <= n_tests; t++) {
        printf "%-30s", test = tests[t]
        for (c = 1; c <= n_columns; c++) if (columns[c] in ran) time(least[columns[c], test])
        open_mpi = lesser(least["oshmem", test], least["mpi", test])
        if ("rust" in ran) ratio("rust", test, least["rust", test], open_mpi)
        ratio("c", test, least["c", test], open_mpi)
        if ("sos" in ran) ratio("sos", test, least["c", test], least["sos", test])
        print ""
    }
    print "A ratio says how many times as fast oxshmem is. OMPI is the better of Open MPI's OSHMEM and MPI."
    if (counts["c"]) printf "Geometric mean from C, without start-up: %.2fx Open MPI", mean_of("c")
    if (counts["sos"]) printf ", %.2fx Sandia OpenSHMEM", mean_of("sos")
    print ""
    if (chart) draw()
}
