# shellcheck shell=bash
# What the starter's scripts share. SPRING is its directory.

# shellcheck source=clients/java/scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../java/scripts/common.sh"

SPRING=$ROOT/clients/spring
REACTOR=$SPRING/target/reactor
# shellcheck disable=SC2034 # The scripts that source this use it.
ONLY_STARTER=(--projects :cacheguard-spring-boot-starter --also-make)

# reactor ARGUMENT...: runs Maven on the Java library, the starter and the shop together, so that no
# installed jar is used. The library is a copy, since its own scripts may be building it.
reactor() {
    rm -rf "$REACTOR/library/src"
    mkdir -p "$REACTOR/library/src"
    cp -p "$JAVA/pom.xml" "$REACTOR/library/"
    cp -Rp "$JAVA/src/main" "$REACTOR/library/src/"
    cat >"$REACTOR/pom.xml" <<'POM'
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>io.cacheguard</groupId><artifactId>reactor</artifactId><version>1</version>
  <packaging>pom</packaging>
  <modules>
    <module>library</module>
    <module>../..</module>
    <module>../../../../examples/spring-shop</module>
  </modules>
</project>
POM
    maven "$REACTOR" "$@"
}
