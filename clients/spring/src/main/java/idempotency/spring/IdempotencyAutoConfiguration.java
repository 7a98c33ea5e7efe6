package idempotency.spring;

import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.composite.CompositeMeterRegistry;
import jakarta.servlet.ServletRequestEvent;
import jakarta.servlet.ServletRequestListener;
import java.util.function.Predicate;
import java.util.function.Supplier;
import javax.sql.DataSource;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.beans.factory.BeanFactoryUtils;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.config.BeanFactoryPostProcessor;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnBooleanProperty;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnWebApplication;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.boot.sql.init.dependency.DependsOnDatabaseInitialization;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Import;
import org.springframework.context.annotation.Lazy;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.util.Assert;
import org.springframework.util.ClassUtils;
import org.springframework.util.function.SingletonSupplier;

/** Guards every request that has an idempotency key, or tells at start-up why it cannot. */
@AutoConfiguration
@ConditionalOnBooleanProperty(name = "idempotency.enabled", matchIfMissing = true)
@EnableConfigurationProperties(IdempotencyProperties.class)
@Import({Jackson2Json.class, Jackson3Json.class})
public class IdempotencyAutoConfiguration {
  @Bean
  static BeanFactoryPostProcessor idempotencyRequirements() {
    return beans -> {
      Predicate<String> has =
          type ->
              ClassUtils.isPresent(type, beans.getBeanClassLoader())
                  && BeanFactoryUtils.beanNamesForTypeIncludingAncestors(
                              beans,
                              ClassUtils.resolveClassName(type, beans.getBeanClassLoader()),
                              true,
                              false)
                          .length
                      > 0;
      refuseIf(
          has.test("org.springframework.http.server.reactive.HttpHandler"),
          "it guards Spring MVC, and this application runs on WebFlux");
      refuseIf(has.test("io.r2dbc.spi.ConnectionFactory"), "it cannot see the commits of R2DBC");
      refuseIf(
          has.test("org.springframework.transaction.jta.JtaTransactionManager"),
          "it cannot see the commits of JTA");
      refuseIf(!has.test("javax.sql.DataSource"), "it needs a DataSource that leads to PostgreSQL");
      refuseIf(!has.test(Json.class.getName()), "it needs Jackson on the class path");
    };
  }

  private static void refuseIf(boolean condition, String cause) {
    Assert.state(!condition, "idempotency cannot work here: " + cause);
  }

  @Bean
  static BeanHooks idempotencyBeanHooks() {
    return new BeanHooks();
  }

  /** It comes after migrations, since Flyway refuses a schema that it did not find empty. */
  @Bean(initMethod = "prepare")
  @Lazy(false)
  @DependsOnDatabaseInitialization
  KeyStore idempotencyKeyStore(
      DataSource dataSource, IdempotencyProperties properties, Json json, BeanFactory beans) {
    DataSource given =
        beans.containsBean(KeyStore.POOL_BEAN)
            ? beans.getBean(KeyStore.POOL_BEAN, DataSource.class)
            : null;
    return new KeyStore(dataSource, given, properties, json);
  }

  @Bean
  Idempotency idempotency(
      KeyStore store,
      DataSource dataSource,
      ObjectProvider<PlatformTransactionManager> transactions,
      Json json) {
    return new Idempotency(store, dataSource, SingletonSupplier.of(transactions::getObject), json);
  }

  @Configuration(proxyBeanMethods = false)
  @ConditionalOnWebApplication(type = ConditionalOnWebApplication.Type.SERVLET)
  static class Web {
    @Bean
    KeepBodyFilter idempotencyKeepBodyFilter(
        IdempotencyProperties properties, ObjectProvider<KeyResolver> keys) {
      boolean hasKeyResolver = keys.getIfAvailable() != null;
      refuseIf(
          hasKeyResolver && properties.ttl() == null,
          "a KeyResolver needs idempotency.ttl, since senders of webhooks retry for days");
      return new KeepBodyFilter(properties, hasKeyResolver);
    }

    @Bean
    IdempotencyFilter idempotencyFilter(
        KeyStore store, IdempotencyProperties properties, Json json, BeanFactory beans) {
      return new IdempotencyFilter(store, properties, json, beans);
    }

    @Bean
    ServletRequestListener idempotencyRequestListener() {
      return new ServletRequestListener() {
        @Override
        public void requestDestroyed(ServletRequestEvent event) {
          Exchange exchange = Exchange.of(event.getServletRequest());
          if (exchange != null) {
            exchange.end(event.getServletRequest());
          }
        }
      };
    }
  }

  @Configuration(proxyBeanMethods = false)
  @ConditionalOnClass(MeterRegistry.class)
  static class Metrics {
    @Bean
    OutcomeListener idempotencyMetrics(ObjectProvider<MeterRegistry> registries) {
      Supplier<MeterRegistry> registry =
          SingletonSupplier.of(() -> registries.getIfUnique(CompositeMeterRegistry::new));
      return outcome ->
          registry.get().counter("idempotency.requests", "outcome", outcome.name()).increment();
    }
  }
}
