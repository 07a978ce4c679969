using System;
using System.Text.RegularExpressions;
using Newtonsoft.Json;
using Newtonsoft.Json.Converters;
using static System.Globalization.CultureInfo;

namespace Statecast
{
    /// <summary>Unity's linker keeps whatever has an attribute of this name.</summary>
    sealed class PreserveAttribute : Attribute { }

    /// <summary>Protobuf's standard JSON.</summary>
    public static class ProtoJson
    {
        static readonly JsonSerializerSettings Settings = new JsonSerializerSettings
        {
            NullValueHandling = NullValueHandling.Ignore,
            DateParseHandling = DateParseHandling.None, // A name that looks like a date is still a name.
            Converters = { new EnumConverter(), new TimeConverter() },
        };

        public static string Write(object message) => JsonConvert.SerializeObject(message, Settings);

        public static T Read<T>(string json) => JsonConvert.DeserializeObject<T>(json, Settings);

        internal static string FormatSeconds(TimeSpan span) =>
            ((decimal)span.Ticks / TimeSpan.TicksPerSecond).ToString("0.0######", InvariantCulture);

        sealed class EnumConverter : StringEnumConverter
        {
            public override object ReadJson(
                JsonReader reader, Type type, object existingValue, JsonSerializer serializer)
            {
                try { return base.ReadJson(reader, type, existingValue, serializer); }
                catch (JsonSerializationException) { return Enum.ToObject(type, 0); } // From a newer server.
            }
        }

        sealed class TimeConverter : JsonConverter
        {
            public override bool CanConvert(Type type) =>
                IsTimeSpan(type) || type == typeof(DateTimeOffset) || type == typeof(DateTimeOffset?);

            public override void WriteJson(JsonWriter writer, object value, JsonSerializer serializer) =>
                writer.WriteValue(value is TimeSpan
                    ? FormatSeconds((TimeSpan)value) + "s"
                    : ((DateTimeOffset)value).UtcDateTime.ToString("o"));

            public override object ReadJson(
                JsonReader reader, Type type, object existingValue, JsonSerializer serializer)
            {
                var text = Regex.Replace((string)reader.Value, @"(\.\d{7})\d+", "$1"); // A tick is 100 ns.
                if (!IsTimeSpan(type)) return DateTimeOffset.Parse(text, InvariantCulture);
                var seconds = decimal.Parse(text.TrimEnd('s'), InvariantCulture);
                return new TimeSpan((long)(seconds * TimeSpan.TicksPerSecond));
            }

            static bool IsTimeSpan(Type type) => type == typeof(TimeSpan) || type == typeof(TimeSpan?);
        }
    }
}
