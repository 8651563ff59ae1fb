# shellcheck shell=bash
# What the Java library's scripts share. JAVA is its directory.

# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../../scripts/lib/common.sh"

# shellcheck disable=SC2034 # The scripts that source this use it.
JAVA=$ROOT/clients/java
# These JVMs live for seconds, so the optimising compiler would cost more than it saves.
SHORT_LIVED=(-XX:TieredStopAtLevel=1 -XX:+UseSerialGC)

# maven DIRECTORY ARGUMENT...
maven() {
    MAVEN_OPTS="${SHORT_LIVED[*]} ${MAVEN_OPTS:-}" \
        mvn --batch-mode --quiet --file "$1/pom.xml" "${@:2}"
}
