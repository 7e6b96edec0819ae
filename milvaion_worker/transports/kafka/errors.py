"""Puts librdkafka's errors in the words of our options."""

from confluent_kafka import KafkaError

from milvaion_worker.errors import ConfigurationError


def explain(error: KafkaError) -> Exception:
    """A `ConfigurationError` if trying again cannot help."""
    if error.code() == KafkaError._AUTHENTICATION:
        return ConfigurationError(
            f"Kafka refused the login ({error.str()}). Correct sasl_mechanism, sasl_username and "
            "sasl_password (MILVAION_KAFKA_SASL_*)."
        )
    if "certificate" in error.str():
        return ConfigurationError(
            f"The TLS handshake with Kafka failed ({error.str()}). Correct tls_ca_file, "
            "tls_cert_file and tls_key_file (MILVAION_KAFKA_TLS_*)."
        )
    return ConnectionError(error.str())


def is_fatal(error: KafkaError) -> bool:
    """The client that reports it is of no more use."""
    return error.fatal() or error.code() == KafkaError._FATAL
