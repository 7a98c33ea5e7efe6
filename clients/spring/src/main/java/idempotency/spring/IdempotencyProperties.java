package idempotency.spring;

import java.net.URI;
import java.time.Duration;
import java.time.temporal.ChronoUnit;
import java.util.List;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.boot.context.properties.bind.DefaultValue;
import org.springframework.boot.convert.DurationUnit;
import org.springframework.util.Assert;
import org.springframework.util.unit.DataSize;

/**
 * The options under {@code idempotency}.
 *
 * @param enabled Whether the starter does anything.
 * @param header Header that holds the key.
 * @param required Whether a request without a key is refused.
 * @param skip Path patterns that pass untouched, such as /login or /actuator/**.
 * @param anonymousScope Scope of requests that have no principal. All of them share its keys.
 * @param ttl How long a key is kept. By default, the database's setting idempotency.ttl.
 * @param providerTtl How long a key is kept at least, once it has given out a provider's key.
 * @param lease How long after a crash another attempt may take over.
 * @param renewFor For how long a lease is renewed. Zero turns that off.
 * @param waitFor How long a duplicate waits for the first attempt before it gets a 409.
 * @param maxBody Limit on the decompressed body of a request with a key.
 * @param maxResponse Limit on the body of a response that is stored.
 * @param documentationUrl Your API's page on keys, to which a 400 or 422 links.
 * @param filterOrder Order of the filter, which must come after authentication.
 * @param install Whether to install or upgrade the SQL functions at start-up.
 * @param poolSize Most connections that the starter opens for its leases.
 * @param timeout How long a call on a lease waits for a connection, and then for its answer.
 */
@ConfigurationProperties("idempotency")
public record IdempotencyProperties(
    @DefaultValue("true") boolean enabled,
    @DefaultValue("Idempotency-Key") String header,
    @DefaultValue("false") boolean required,
    @DefaultValue List<String> skip,
    String anonymousScope,
    @DurationUnit(ChronoUnit.SECONDS) Duration ttl,
    @DurationUnit(ChronoUnit.SECONDS) @DefaultValue("60d") Duration providerTtl,
    @DurationUnit(ChronoUnit.SECONDS) @DefaultValue("30s") Duration lease,
    @DurationUnit(ChronoUnit.SECONDS) @DefaultValue("10m") Duration renewFor,
    @DurationUnit(ChronoUnit.SECONDS) @DefaultValue("0s") Duration waitFor,
    @DefaultValue("10MB") DataSize maxBody,
    @DefaultValue("16MB") DataSize maxResponse,
    URI documentationUrl,
    @DefaultValue("2147483647") int filterOrder,
    @DefaultValue("true") boolean install,
    @DefaultValue("5") int poolSize,
    @DurationUnit(ChronoUnit.SECONDS) @DefaultValue("30s") Duration timeout) {

  /** Refuses values that would fail every request. */
  public IdempotencyProperties {
    Assert.hasText(header, "idempotency.header must not be blank");
    Assert.isTrue(ttl == null || ttl.toMillis() > 0, "idempotency.ttl must be positive");
    Assert.isTrue(providerTtl.toMillis() > 0, "idempotency.provider-ttl must be positive");
    Assert.isTrue(lease.toMillis() > 0, "idempotency.lease must be positive");
    Assert.isTrue(poolSize > 0, "idempotency.pool-size must be positive");
    Assert.isTrue(
        timeout.toSeconds() > 0 && timeout.toDays() < 1,
        "idempotency.timeout must be at least a second, and less than a day");
    Assert.isTrue(
        maxBody.toBytes() > 0 && maxBody.toMegabytes() <= 256,
        "idempotency.max-body must be positive, and at most 256MB");
  }
}
