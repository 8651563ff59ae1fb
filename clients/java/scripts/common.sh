# shellcheck shell=bash
# What the Java library's scripts share. JAVA is its directory.

# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../../scripts/lib/common.sh"

JAVA=$ROOT/clients/java
NEWEST=$JAVA/target/newest.classpath
# These JVMs live for seconds, so the optimising compiler would cost more than it saves.
SHORT_LIVED=(-XX:TieredStopAtLevel=1 -XX:+UseSerialGC)

# maven DIRECTORY ARGUMENT...
maven() {
    MAVEN_OPTS="${SHORT_LIVED[*]} ${MAVEN_OPTS:-}" \
        mvn --batch-mode --quiet --file "$1/pom.xml" "${@:2}"
}

# build GOAL: the classpath's file is written anew, so that it also says when this last ran.
build() {
    rm -f "$NEWEST"
    maven "$JAVA" "$1" dependency:build-classpath -Dmdep.outputFile="$NEWEST"
}

build_if_changed() {
    if [[ ! -f $NEWEST || -n $(find "$JAVA/src" "$JAVA/pom.xml" -newer "$NEWEST") ]]; then
        build test-compile
    fi
}

# driver_classpath CLASSPATH_FILE
driver_classpath() {
    echo "$JAVA/target/classes:$JAVA/target/test-classes:$(cat "$1")"
}
