"""Sorts librdkafka's errors, and puts them in the words of our options."""

from confluent_kafka import KafkaError

from milvaion_worker.errors import ConfigurationError

_DENIALS = (
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
)
_FAULTS_OF_A_RECORD = (
    KafkaError.INVALID_MSG,
    KafkaError.INVALID_RECORD,
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.RECORD_LIST_TOO_LARGE,
)
_TRANSIENT = (
    KafkaError.BROKER_NOT_AVAILABLE,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.KAFKA_STORAGE_ERROR,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NETWORK_EXCEPTION,
    KafkaError.NOT_CONTROLLER,
    KafkaError.NOT_COORDINATOR,
    KafkaError.REQUEST_TIMED_OUT,
    KafkaError.THROTTLING_QUOTA_EXCEEDED,
    KafkaError.UNKNOWN_TOPIC_OR_PART,  # A new topic reaches each broker a moment later.
)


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
    """Whether the client that reported the error must be replaced."""
    return error.fatal() or error.code() == KafkaError._FATAL


def is_denial(error: KafkaError) -> bool:
    """The user lacks a permission."""
    return error.code() in _DENIALS


def is_fault_of_record(error: KafkaError) -> bool:
    """Whether the record itself was at fault, so that its topic may still accept others."""
    return error.code() in _FAULTS_OF_A_RECORD


def is_transient(error: KafkaError) -> bool:
    """Whether an admin request's error is transient. Its own `retriable()` is always false."""
    is_clients_own = error.code() < KafkaError.UNKNOWN
    if is_clients_own:
        return error.code() not in (KafkaError._INVALID_ARG, KafkaError._UNSUPPORTED_FEATURE)
    return error.code() in _TRANSIENT
