# Draws demo.csv as overload.png: the flush with the adaptive limit off, and with default settings.
set terminal pngcairo size 880,400 font "DejaVu Sans,10" background "white"
set output "overload.png"
set datafile separator ","

array rows = ["adaptive_limit 0", "default"]
array titles = ["One lock for each key, and no limit", "Default settings"]
array colours = ["#d1495b", "#00798c"]
of(name, field) = strcol(1) eq "flush" && strcol(2) eq name ? column(field) : NaN

set multiplot layout 2,2 margins 0.09,0.975,0.09,0.84 spacing 0.07,0.1 \
    title "40 pages are flushed at 30 s. The origin slows down beyond 4 renders, and gives up after 10 s"
set border 3 linecolor "#888888"
set tics nomirror out scale 0.5 textcolor "#444444"
set xrange [0:150]
set xtics 30 format "%g s"
set grid ytics linetype 1 linecolor "#e8e8e8"
set style fill solid 1 noborder
unset key

set yrange [0:44]
set ytics 20
do for [i = 1:|rows|] {
    set title sprintf("{/:Bold %s}", titles[i]) offset 0,-0.7
    set ylabel (i == 1 ? "Renders in flight" : "")
    plot "demo.csv" skip 1 using 3:(of(rows[i], 4)) with filledcurves y=0 linecolor rgb colours[i]
}

# Requests go round the pages every 4 s, so that is the span over which a hit rate means something.
unset title
set yrange [0:110]
set ytics 50 format "%g%%"
do for [i = 1:|rows|] {
    set ylabel (i == 1 ? "Hit rate" : "")
    plot "demo.csv" skip 1 using 3:(of(rows[i], 5) / 24) bins binrange [2:146] binwidth=4 \
        with filledcurves y=0 linecolor rgb colours[i]
}
unset multiplot
