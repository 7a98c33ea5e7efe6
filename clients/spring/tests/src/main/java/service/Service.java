package service;

import static java.nio.charset.StandardCharsets.UTF_8;

import idempotency.spring.KeyResolver;
import idempotency.spring.OutcomeListener;
import idempotency.spring.RequestResolver;
import idempotency.spring.ResponseClassifier;
import idempotency.spring.ScopeResolver;
import java.io.IOException;
import org.apache.catalina.connector.Connector;
import org.apache.catalina.startup.Tomcat;
import org.springframework.beans.BeanWrapperImpl;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.boot.json.JsonParserFactory;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Profile;
import org.springframework.core.io.InputStreamSource;
import org.springframework.util.StreamUtils;

/** The service that clients/suite/middleware.md describes. */
@SpringBootApplication(proxyBeanMethods = false)
public class Service {
  private static final String MODE = System.getenv("MIDDLEWARE");

  /** Starts the service, and prints its port. */
  public static void main(String[] arguments) {
    SpringApplication application = new SpringApplication(Service.class);
    application.setAdditionalProfiles(MODE, System.getenv("POOLED") == null ? "direct" : "pooled");
    ConfigurableApplicationContext context = application.run("--spring.config.name=service");
    // The classes on the way to it have other names in each line of Spring Boot.
    Connector connector =
        ((Tomcat) new BeanWrapperImpl(context).getPropertyValue("webServer.tomcat")).getConnector();
    connector.setEncodedSolidusHandling("passthrough");
    System.out.println("port " + connector.getLocalPort());
  }

  private static Object member(InputStreamSource body, String name) throws IOException {
    String text = StreamUtils.copyToString(body.getInputStream(), UTF_8);
    return JsonParserFactory.getJsonParser().parseMap(text).get(name);
  }

  @Bean
  ScopeResolver scope() {
    return request -> request.getHeader("X-User");
  }

  @Bean
  @Profile("on")
  ResponseClassifier withoutErrors() {
    return response -> !new String(response.body(), UTF_8).contains("errors");
  }

  @Bean
  @Profile("on")
  OutcomeListener printer() {
    return it ->
        System.out.println(
            "outcome %s %s %s %s %s %s"
                .formatted(it.name(), it.key(), it.scope(), it.method(), it.path(), it.status()));
  }

  @Bean
  @Profile("webhook")
  KeyResolver eventId() {
    return (request, body) -> (String) member(body, "id");
  }

  @Bean
  @Profile("strict")
  RequestResolver amount() {
    return (request, body) -> member(body, "amount");
  }
}
