# shellcheck shell=bash
# The Spring Boot starter and its test service, built in the sandbox's copy of the source.

# shellcheck source=tools/lib/sandbox.sh
source "$(dirname "${BASH_SOURCE[0]}")/sandbox.sh"

# A process that lives for seconds is faster without the optimizing compiler.
readonly SHORT_LIVED_JVM=(-XX:TieredStopAtLevel=1 -XX:+UseSerialGC)

# maven ARGUMENT...: runs on clients/spring/tests, with warnings as errors, and shows only failures.
maven() {
    command -v mvn >/dev/null || need_packages maven
    command -v javac >/dev/null || need_packages default-jdk-headless
    MAVEN_OPTS=${SHORT_LIVED_JVM[*]} quietly mvn --batch-mode --no-transfer-progress \
        --file "$build/clients/spring/tests" -Dmaven.compiler.failOnWarning "$@"
}

# class_path LINE: that of the test service on boot3 or boot4, after Maven has packaged it.
class_path() {
    local target=$build/clients/spring/tests/$1/target
    echo "$target/$1-0.jar:$(<"$target/classpath")"
}
