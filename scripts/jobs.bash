# shellcheck shell=bash
# What scripts/test and scripts/test-platforms share. LOGS/jobs has a line for each job that was
# started, with the arguments of scripts/test-job.

# summarize_jobs LOGS: prints the totals, and fails if a job did. A job without a line in the counts
# file was killed, and counts as failed.
summarize_jobs() {
    touch "$1/counts"
    awk -v jobs="$(wc -l <"$1/jobs")" -v seconds=$SECONDS '
        { passed += $1; failed += $2; skipped += $3; if ($2) names = names "\n  " $4 " " $5 }
        END {
            failed += jobs - NR
            if (names) print "\nFailed:" names
            printf "\n%d jobs in %d s, %d tests skipped\n", jobs, seconds, skipped
            printf "%d passed, %d failed\n", passed, failed
            exit failed > 0
        }' "$1/counts"
}
