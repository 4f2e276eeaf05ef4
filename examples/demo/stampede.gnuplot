# Draws demo.csv as stampede.png: one panel for each row, all on the same scale.
set terminal pngcairo size 880,400 font "DejaVu Sans,10" background "white"
set output "stampede.png"
set datafile separator ","

array rows = ["no protection", "LOCK", "EARLY", "STALE", "STALE|BACKGROUND", "LOCK|EARLY default"]
in_flight(name) = strcol(2) eq name ? column(4) : NaN

do for [i = 1:|rows|] {
    stats "demo.csv" skip 1 using 3:(in_flight(rows[i])) name sprintf("row%d", i) nooutput
}

set multiplot layout 2,3 margins 0.05,0.975,0.09,0.84 spacing 0.06,0.17 \
    title "Renders in flight: a page that takes 3 s to render, 10 requests a second, a 30 s TTL"
set border 3 linecolor "#888888"
set tics nomirror out scale 0.5 textcolor "#444444"
set xrange [0:90]
set xtics 30 format "%g s"
set yrange [0:33]
set ytics 10
set grid ytics linetype 1 linecolor "#e8e8e8"
set style fill solid 1 noborder
unset key

do for [i = 1:|rows|] {
    set title sprintf("{/:Bold %s}: %d at once", rows[i], value(sprintf("row%d_max_y", i))) \
        offset 0,-0.7
    plot "demo.csv" skip 1 using 3:(in_flight(rows[i])) with filledcurves y=0 \
        linecolor rgb (i == 1 ? "#d1495b" : "#00798c")
}
unset multiplot
