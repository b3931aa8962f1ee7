wait_for_database() {
    while ! grep -qs ready database.log; do
        sleep 2
    done
}
sleep 0.1
wait_for_database
# NAMES: a loop that sleeps and looks again
